"""One visit to a guard's replicas: what they serve, which APIs each revision has, and why any cannot be understood."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import replace

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_operator.discovery import MAX_CONCURRENT_REPLICAS, MAX_NAMES, Discovered, discover_model
from inferenceguard_operator.discovery.apis import served_apis
from inferenceguard_operator.discovery.trouble import trouble_of
from inferenceguard_operator.health.probe import USER_AGENT
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.workloads.groups import Replica
from inferenceguard_operator.workloads.offer import Offer, Trouble

_MAX_GONE_REVISIONS = 4
_MEMORY_SLACK = 0.02
"""SGLang's limits follow the memory that a Pod finds free."""
_LOADS_ADAPTERS = re.compile(r"--lora[-_](modules|paths)(.*)")


def waiting_of(guarded: Guarded) -> frozenset[str]:
    return frozenset(replica.address for replica in guarded.probed if replica.waits)


async def ask_replicas(guarded: Guarded, before: Discovered | None) -> Discovered:
    pods = {replica.address: replica.pod.spec for replica in guarded.probed}
    access = guarded.plan.policy.access if guarded.plan else Access()
    found = await discover_model(list(pods), access, before, pods, waiting_of(guarded))
    apis = await _apis(guarded, found, before.apis if before else {}, access)
    return replace(found, apis=apis, troubles=await _troubles(guarded, found, access))


def offers_of(guarded: Guarded, found: Discovered) -> dict[str, Offer]:
    """By each group's UID."""
    replicas = {replica.address: replica for replica in guarded.probed}
    return {group.uid: _offer(replicas[group.addresses[0]], found) for group in guarded.groups if group.addresses}


def untrusted_of(guarded: Guarded, found: Discovered) -> str:
    refused = sorted(
        (one.pod.name, found.untrusted[one.address]) for one in guarded.probed if one.address in found.untrusted
    )
    if not refused:
        return ""
    (pod, why), others = refused[0], len({pod for pod, _ in refused}) - 1
    return f"The certificate of {pod} is refused: {why}." + (f" So are those of {others} more." if others else "")


async def _apis(
    guarded: Guarded, found: Discovered, known: Mapping[str, Mapping[str, bool]], access: Access
) -> dict[str, Mapping[str, bool]]:
    """One replica of each revision is asked, once, whatever becomes of it. Only the gate needs the answer."""
    present = {replica.revision for replica in guarded.replicas}
    gone = [revision for revision in known if revision not in present][-_MAX_GONE_REVISIONS:]
    apis = {revision: paths for revision, paths in known.items() if revision in present or revision in gone}
    if any(replica.is_gated for replica in guarded.replicas):
        new = {
            one.revision: one for one in guarded.probed if one.revision not in apis and one.address in found.answered
        }
        for revision, replica in new.items():
            apis[revision] = await served_apis(EngineClient(replica.address, access, user_agent=USER_AGENT))
    return apis


async def _troubles(guarded: Guarded, found: Discovered, access: Access) -> dict[str, Trouble]:
    """Only while no admitted replica lists a model. In a large fleet, a few stand for the rest."""
    admitted = [replica for replica in guarded.probed if not replica.waits]
    if any(one.address in found.answered and found.replicas[one.address].model.names for one in admitted):
        return {}
    asked = admitted[:MAX_CONCURRENT_REPLICAS]
    causes = await asyncio.gather(*(trouble_of(EngineClient(replica.address, access)) for replica in asked))
    return {
        replica.address: cause._replace(may_be_starting=cause.may_be_starting and not replica.pod.has_probe)
        for index, replica in enumerate(admitted)
        if (cause := causes[index % len(causes)])
    }


def _offer(replica: Replica, found: Discovered) -> Offer:
    trouble = found.troubles.get(replica.address)
    if (said := found.replicas.get(replica.address)) is None:
        return Offer(trouble=trouble)
    model, flags = said.model, _LOADS_ADAPTERS.search(replica.pod.packed_spec.decode())
    words = set(re.findall(r"[\w./-]+", flags[2])) if flags else set()
    return Offer(
        names=model.names[:MAX_NAMES],
        adapters=said.adapters,
        declared=frozenset(name for name in said.adapters if name.rpartition(":")[2] in words),
        # Ollama's window grows when a caller asks for more.
        window=(said.listing if model.engine is Engine.OLLAMA else model).context_length,
        longest_prompt=model.max_prompt_tokens,
        slack=_MEMORY_SLACK if model.engine is Engine.SGLANG else 0,
        apis=found.apis.get(replica.revision, {}),
        engine=model.engine,
        speculates=model.speculates,
        adds_threads=model.adds_threads,
        is_current=replica.address in found.answered,
        trouble=trouble,
    )
