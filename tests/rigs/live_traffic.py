"""Tenants who call a real gateway, or a pool of health on a simulated clock."""

import itertools
import math
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from inferenceguard_filters.contract.reports import Outcome, Traffic
from inferenceguard_filters.contract.traits import Trait, bucket_of
from rigs.client import ask, question

_conversations = itertools.count()


@dataclass
class Tenant:
    name: str
    weight: float = 1
    fault_rate: float = 0.001
    tool_call_rate: float | None = None
    """None if it offers no tools."""
    conversation: str = ""
    """If it has only this one. Otherwise each request is a conversation of its own."""
    pinned_to: str | None = None


class Callers:
    """`faults` are added to each tenant's own rate, and `tool_calls` scale it. Both are by a group's name or letter."""

    def __init__(self, rollout, tenants, seed=0, per_second=4):
        self.rollout, self.tenants, self.chance, self.per_second = rollout, tenants, random.Random(seed), per_second
        self.faults, self.tool_calls, self.full, self.sent = {}, {}, set(), defaultdict(int)

    def send(self, count, per_report=25):
        for _ in range(math.ceil(count / per_report)):
            self._report(per_report)
            self.rollout.wait(per_report / self.per_second, step=per_report / self.per_second)
        return self

    def _report(self, count):
        pool, now, chance = self.rollout.pool, self.rollout.now, self.chance
        traits = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        tenants = chance.choices(self.tenants, [tenant.weight for tenant in self.tenants], k=count)
        for tenant, even in zip(tenants, chance.choices(pool.replicas, k=count), strict=True):
            replica, bucket = tenant.pinned_to or even, bucket_of(tenant.name)
            self.sent[replica[0]] += 1
            for trait in self._traits(tenant, replica):
                if trait is Trait.FAULT:
                    about = {"guard": "g", "replica": replica, "request_id": "", "conversation": tenant.conversation}
                    pool.note_outcome(Outcome(**about, attempt=1, code="empty_response", tenant=bucket), now)
                else:
                    traits[replica][trait][bucket].append(tenant.conversation)
        for replica, seen in traits.items():
            pool.note_traffic("processor", Traffic(guard="g", replica=replica, worked=True, traits=seen), now)

    def _traits(self, tenant, replica):
        offers = tenant.tool_call_rate is not None
        asked = [Trait.ASKED, Trait.TOOLS_OFFERED] if offers else [Trait.ASKED]
        if replica in self.full:
            return [*asked, Trait.TURNED_AWAY]
        if self.chance.random() < tenant.fault_rate + self.faults.get(replica, self.faults.get(replica[0], 0)):
            return [*asked, Trait.FAULT]
        if offers:
            rate = tenant.tool_call_rate * self.tool_calls.get(replica, self.tool_calls.get(replica[0], 1))
            asked.append(Trait.TOOL_CALL if self.chance.random() < rate else Trait.NO_TOOL_CALL)
        return asked


def several_tenants(count, chance=None):
    """The nth sends 1/n as much as the first. Every other one offers tools, and gets a call six times in ten."""
    names = [f"tenant-{chance.random() if chance else number}" for number in range(count)]
    return [Tenant(name, 1 / (n + 1), tool_call_rate=None if n % 2 else 0.6) for n, name in enumerate(names)]


def ask_many(url, count):
    """Sends real requests, each a conversation of its own, from four tenants. Returns the statuses that they got."""

    def call(number):
        key = {"authorization": f"Bearer key-{number % 4}"}
        return ask(url, question(f"Why do tides change at port {number}?"), headers=key).status

    with ThreadPoolExecutor(4) as pool:
        return set(pool.map(call, itertools.islice(_conversations, count)))
