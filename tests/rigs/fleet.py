"""Groups of four pods with LeaderWorkerSet's labels. The Service selects them all, as a careless one would."""

import json
from collections import Counter

from rigs import manifests, replicas
from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS
from rigs.manifests import guard, status_when
from rigs.processes import wait_until


class Fleet:
    def __init__(self, install, space, stack, size=4, engines=()):
        """`engines` are the first groups' leaders. The others get stand-ins."""
        self._size, self._engines = size, dict(enumerate(engines))
        self.install, self.cluster, self.space, self._stack = install, install.cluster, space, stack
        self.followers = stack.enter_context(replicas.Replica(replicas.follower))
        self.leaders = {}

    def start(self, groups, spec=None, timeout=60, **health):
        self.cluster.apply(manifests.service(self.space, "big"))
        self.add(*range(groups))
        self.cluster.apply(guard(self.space, "big", health=health, **spec or {}))
        self.url = f"http://127.0.0.1:{self.status(Programmed='Programmed')['gatewayPort']}"
        self.wait_for(*["Healthy"] * groups, timeout=timeout)

    def add(self, *groups):
        pods, slices = [], []
        for group in groups:
            self.leaders[group] = leader = self._engines.get(group) or self._stack.enter_context(replicas.Replica())
            members = [self._pod(group, rank) for rank in range(self._size)]
            names = [pod["metadata"]["name"] for pod in members]
            pods += members
            slices += [
                manifests.endpoint_slice(self.space, f"leader-{group}", "big", leader.server_port, names[:1]),
                manifests.endpoint_slice(self.space, f"workers-{group}", "big", self.followers.server_port, names[1:]),
            ]
        self.cluster.apply(*pods)
        self.install.mark_running(self.space, *(pod["metadata"]["name"] for pod in pods))
        self.cluster.apply(*slices)

    def _pod(self, group, rank):
        labels = {"name": "big", "group-index": str(group), "worker-index": str(rank)}
        labels = {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in labels.items()}
        pod = manifests.pod(self.space, f"big-{group}-{rank}" if rank else f"big-{group}", labels)
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "big", "uid": "big", "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
        pod["spec"] |= {"nodeName": f"gpu-{group}{rank}", "terminationGracePeriodSeconds": 0}
        return pod

    def set_pod_status(self, pod, status):
        change = json.dumps({"status": status})
        self.cluster.kubectl("patch", "pod", pod, "-n", self.space, "--subresource=status", "-p", change)

    def status(self, **reasons):
        return status_when(self.cluster, self.space, "big", **reasons)

    def wait_for(self, *states, timeout=60):
        """Until status says so, and Envoy has just the groups that it leaves in."""
        wait_until(lambda: self._states() == states, str(states), timeout)
        kept = {group for group, state in zip(self.leaders, states, strict=True) if state in ("Healthy", "Failing")}
        wait_until(lambda: self.in_rotation() == kept, f"Envoy to have groups {kept}")
        return self.status()

    def _states(self):
        return tuple(row["state"] for row in self.status().get("replicas", ()))

    def _envoys_lines(self):
        return [line for line in self.install.admin("/clusters").splitlines() if f"/{self.space}/big::" in line]

    def requests_sent(self):
        """By group, for those in rotation."""
        counts = [line.rpartition("::rq_total::") for line in self._envoys_lines() if line.startswith("guard/")]
        groups = {leader.address: group for group, leader in self.leaders.items()}
        return Counter({groups[one]: int(sent) for host, _, sent in counts for one in groups if host.endswith(one)})

    def in_rotation(self):
        lines = self._envoys_lines()
        return {group for group, leader in self.leaders.items() if any(f"{leader.address}::" in one for one in lines)}

    def events(self, reason):
        return [one["message"] for one in manifests.events(self.cluster, self.space, reason)]

    def ask_plainly(self):
        assert ask(self.url, question()).json["choices"][0]["message"]["content"] == "".join(GOOD_TOKENS)
