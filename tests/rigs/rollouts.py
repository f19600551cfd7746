"""A pool of health with revisions and readiness gates, on a simulated clock. It plays the kubelet's part too."""

import math
from dataclasses import replace

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.health import Group, status
from inferenceguard_operator.health.canaries import canaries_for
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.results import PASSED, of_status
from inferenceguard_operator.health.samples import Missing
from inferenceguard_operator.health.stored import Saved
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.endpoints import Endpoint
from inferenceguard_operator.workloads.groups import PodRef


def group_at(address):
    return Group(address, address, (Endpoint(address),))


def sound(canary):
    return of_status(404) if canary.name == "embedding" else PASSED


class Rollout:
    """A group's name is its revision's letter and a number. `answers` and `samples` are by name, or by letter."""

    def __init__(self, *names, gated=True, answers=None, samples=None, **health):
        self.pool, self.now, self.gated, self.enforce = Pool(), 1000.0, gated, True
        self.health, self.model = Health.model_validate(health), ModelPolicy(names=("first",))
        self.answers, self.samples, self.groups, self.events, self.rounds = answers or {}, samples or {}, {}, [], 0
        self.unlisted = ()
        self.add(*names).wait(2)

    def add(self, *names, **fields):
        for name in names:
            gated = (PodRef(name, name),) if self.gated else ()
            group = Group(
                name, name, (Endpoint(name),), revision=name[0], gated=gated, is_ready=not gated, namespace="models"
            )
            self.groups[name] = replace(group, **fields)
        return self.configure()

    def change(self, name, **fields):
        self.groups[name] = replace(self.groups[name], **fields)
        return self.configure()

    def remove(self, *names):
        self.groups = {name: group for name, group in self.groups.items() if name not in names}
        return self.configure()

    def unlist(self, *names):
        """Their Pods stay, and the Service lists only the others."""
        self.unlisted = names
        return self.configure()

    def configure(self):
        canaries = canaries_for(self.health, self.model)
        listed = [group for name, group in self.groups.items() if name not in self.unlisted]
        self.pool.configure(self.health, self.enforce, canaries, listed, self.groups.keys())
        return self

    def restart_the_operator(self):
        saved, self.pool = status.view(self.pool).saved, Pool()
        self.pool.restore(Saved.model_validate(saved))
        return self.configure()

    def wait(self, seconds, step=1.0):
        for _ in range(math.ceil(seconds / step)):
            self.now += step
            pool, now = self.pool, self.now
            for member in pool.serving:
                for canary in pool.canaries.due(member, now):
                    pool.note_canary(member.group.uid, canary, self._of(self.answers, member, sound)(canary), now, now)
            for member in pool.due_samples(now):
                self.rounds += 1
                sample = self._of(self.samples, member, Missing.UNSUPPORTED)
                pool.note_sample(member.group.uid, sample() if callable(sample) else sample, now, now)
            pool.advance(now)
            self.events += pool.events
            pool.events.clear()
            self._act_as_kubelet()
        return self

    @staticmethod
    def _of(scripts, member, default):
        return scripts.get(member.group.name) or scripts.get(member.group.revision, default)

    def _act_as_kubelet(self):
        before = dict(self.groups)
        for name, gate in self.gates.items():
            shown = {"is_ready": gate.is_open, "was_admitted": gate.has_admitted, "was_held": gate.reason == "Held"}
            self.groups[name] = replace(self.groups[name], **shown)
        if self.groups != before:
            self.configure()

    @property
    def gates(self):
        return status.view(self.pool).gates if self.gated else {}

    @property
    def ready(self):
        """The groups whose gates are open, or without gates, those in rotation."""
        names = [name for name, gate in self.gates.items() if gate.is_open] if self.gated else self.pool.replicas
        return " ".join(names)

    @property
    def condition(self):
        return status.condition(self.pool)

    def told(self, reason):
        return [event.message for event in self.events if event.reason == reason]

    @property
    def warnings(self):
        return [event.reason for event in self.events if event.type == "Warning"]
