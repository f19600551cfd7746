"""Plays the results of spot checks to a pool of health on a simulated clock, drawn as a processor would draw them."""

import random
from collections import Counter

from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.contract.reports import Ending, Traffic
from inferenceguard_filters.contract.traits import Trait
from inferenceguard_filters.spot_checks import ration
from rigs.rollouts import Rollout


def checked_pool(*names, mode="Enforce", gated=False, engine=Engine.VLLM, **health):
    settings = {"spotChecks": {"mode": mode}, "canaries": [{"name": "answer"}], "agreement": "Off"} | health
    rollout = Rollout(*names, gated=gated, **settings)
    rollout.pool.spot_checks.model = ModelPolicy(engine=engine)
    return rollout.configure()


def try_scoring(rollout, ending=Ending.ANSWERED):
    """Returns the name of the group that got the first try, if one was due."""
    if member := rollout.pool.spot_checks.first_try_due(rollout.now):
        rollout.pool.note_first_scoring(member.group.uid, ending, rollout.now)
    return member and member.group.name


class Checker:
    """`is_unlikely` gets a replica's name and a tenant's number. `checked` counts the checks by replica."""

    def __init__(self, rollout, is_unlikely, tenants=1, seed=0):
        self.rollout, self.is_unlikely, self.checked = rollout, is_unlikely, Counter()
        self._tenants, self._chance = range(tenants), random.Random(seed)

    def check(self, count, until=lambda: False, per_tick=1):
        for number in range(count):
            pool, rules = self.rollout.pool, self.rollout.pool.spot_checks.policy
            replicas = [one for kin in rules.revisions for one in kin.replicas]
            (replica,) = self._chance.choices(replicas, [ration.chance(rules, one) for one in replicas])
            tenant = self._chance.choice(self._tenants)
            seen = [Trait.ASKED, Trait.CHECKED] + [Trait.UNLIKELY] * self.is_unlikely(replica, tenant)
            traffic = Traffic(guard="g", replica=replica, worked=True, traits={one: {tenant: [""]} for one in seen})
            pool.note_traffic("processor", traffic, self.rollout.now)
            self.checked[replica] += 1
            if (number + 1) % per_tick == 0:
                self.rollout.wait(1)
                if until():
                    break
        return self
