"""A seeded week of the health logic: how soon bad groups are taken out, and whether a good one ever is.

    python benchmarks/health_simulation.py [--groups 1000] [--days 7] [--seed 1]
    python benchmarks/health_simulation.py --rollouts 1000 [--seed 1]

Only the replicas and the clock are simulated. The settings are the defaults. It fails if a good group is convicted,
or a bad one is missed. It takes about 10 minutes of one core.

Guards have 2 to 16 groups. A round of canaries takes 1 s, and a bad group gets 2 requests a second. In each guard,
about once a day, one group goes bad for an hour. Each guard also has this invented noise:

- 0, 0.1, 1 or 5% of canaries fail by chance, and another 1% are turned away.
- 1, 10 or 60 live faults an hour come by chance and are rescued by a retry, as is a daily burst of 500.
- A daily burst of 500 requests fails on every group.
- Daily, one group is overloaded for 5 minutes, and one is so busy for 2 to 15 minutes that canaries time out.
- Daily, one group is in a prefill of 200 to 333 s, with no token for anyone. Half of the guards' engines have counters.
- Weekly, every group has an outage, and there is a rolling update.

With --rollouts it runs that many sound rollouts instead, and a 50th as many of each bad kind. It fails on any alarm in
a sound one. Four groups serve 10,000 requests, and are then replaced one at a time, 1,200 requests apart. Each request
is a conversation. A sound rollout has 1 to 40 tenants, whose own rates of faults run from 0.01% to 10%, and then 2,000
more requests. Before each step their shares are drawn again, and each is replaced by a stranger one time in ten. One
conversation always fails. At some step the largest tenant starts to fail one request in ten: for that step if it is
the only tenant, and otherwise for good.
"""

import argparse
import heapq
import itertools
import math
import random
import statistics
import sys
from collections import Counter, defaultdict
from pathlib import Path

from inferenceguard_operator.workloads.endpoints import Endpoint

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import Outcome, Traffic
from inferenceguard_operator.health.canaries import canaries_for
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.probe import TIMEOUT_SECONDS
from inferenceguard_operator.health.results import PASSED, TIMED_OUT, Result, Verdict
from inferenceguard_operator.spec.health import Health
from inferenceguard_operator.workloads.groups import Group
from rigs.live_traffic import Callers, Tenant, several_tenants
from rigs.rollouts import Rollout

HOUR, DAY = 3600, 86400
SIZES = (2, 3, 4, 8, 16)
CANARY_FLAKE_RATES = (0, 0.001, 0.01, 0.05)
CHANCE_FAULTS_PER_HOUR = (1, 10, 60)
REQUESTS_PER_GROUP_SECOND = 2
ROUND_SECONDS = 1
REPORT_SECONDS = 5
FAULTS = ("Null content", "Null content, passes every canary", "Off topic with tools", "Hung", "Answers 503")
OFF_TOPIC, HUNG, TURNS_AWAY = FAULTS[2:]
WRONGFUL, MISSED, STUCK = MUST_BE_ZERO = (
    "Good groups convicted",
    "Bad groups never taken out",
    "Groups still out 3 h after mending",
)
CANARIES = canaries_for(Health(), ModelPolicy(names=("model",)))[:3]
EMPTY, WRONG = Result(Verdict.BROKEN, "empty_response"), Result(Verdict.WRONG, "not the expected answer")
BUSY = Result(Verdict.INCONCLUSIVE, "status 429")
ALARMS = (Reason.WORSE_THAN_PEERS, Reason.WORSE_THAN_LAST_REVISION, Reason.BEHAVIOUR_CHANGED)
BAD_REVISIONS = {"10% faults": 0.1, "2% faults": 0.02, "0.5% faults": 0.005, "Half as many tool calls": None}
BASELINE_REQUESTS, STEP_REQUESTS, MAX_REQUESTS = 10_000, 1200, 40_000


class World:
    """One guard. One of its groups goes bad about once a day, for an hour, and one at a time."""

    def __init__(self, size, chance, totals, delays):
        self.chance, self.totals, self.delays = chance, totals, delays
        self.flake_rate, self.fault_rate = chance.choice(CANARY_FLAKE_RATES), chance.choice(CHANCE_FAULTS_PER_HOUR)
        self.pool, self.now, self.agenda, self.ids = Pool(), 0.0, [], itertools.count()
        self.wakes, self.overloaded, self.outage = {}, None, False
        self.has_counters, self.silent, self.asking = chance.random() < 0.5, set(), set()
        self.bad = self.fault = self.bad_since = None
        self.groups = [self.new_group() for _ in range(size)]
        self.configure()
        self.every(HOUR / self.fault_rate, self.chance_fault)
        self.every(DAY, lambda: self.burst(500, self.chance_fault))
        self.every(DAY, lambda: self.burst(500, self.poison))
        self.every(DAY, self.overload)
        self.every(DAY, self.fill_up)
        self.every(DAY, self.long_prefill)
        self.every(7 * DAY, self.break_everything)
        self.every(7 * DAY, self.roll)
        self.every(DAY, self.go_bad)

    def new_group(self):
        name = f"group-{next(self.ids)}"
        return Group(name, name, (Endpoint(name),))

    @property
    def out(self):
        return {uid for uid, member in self.pool.members.items() if member.is_out}

    def run(self, seconds):
        while self.agenda[0][0] < seconds:
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            action(*arguments)

    def after(self, seconds, action, *arguments):
        heapq.heappush(self.agenda, (self.now + seconds, next(self.ids), action, arguments))

    def every(self, mean_seconds, action):
        def again():
            action()
            self.every(mean_seconds, action)

        self.after(self.chance.expovariate(1 / mean_seconds), again)

    def configure(self):
        self.pool.configure(Health(), True, CANARIES, self.groups)
        self.settle()

    def settle(self):
        self.pool.advance(self.now)
        for event in self.pool.events:
            if event.reason in (Reason.CANARY_FAILED, Reason.WORSE_THAN_PEERS, Reason.UNRESPONSIVE):
                self.score(event)
        self.pool.events.clear()
        if self.bad_since is not None and self.bad in self.out:
            self.delays[self.fault].append(self.now - self.bad_since)
            self.bad_since = None
        for member in self.pool.serving:
            self.schedule(member)

    def score(self, event):
        if event.group.uid != self.bad:
            self.totals[WRONGFUL] += 1
            print(f"Wrongly, at {self.now:.0f} s: {event.message}", file=sys.stderr)

    def schedule(self, member):
        start = max(self.pool.canaries.next_due(member), self.now)
        if member.group.uid not in self.asking and start < self.wakes.get(member.group.uid, math.inf):
            self.wakes[member.group.uid] = start
            self.after(start - self.now + ROUND_SECONDS, self.round, member, start)

    def round(self, member, start):
        pool, uid = self.pool, member.group.uid
        if self.wakes.get(uid) != start or uid not in pool.members:
            return
        del self.wakes[uid]
        if uid in self.silent:
            self.asking.add(uid)
            if canary := pool.canaries.most_urgent(member, self.now):
                pool.hangs.note_sent(member, canary, start)
            self.after(TIMEOUT_SECONDS - ROUND_SECONDS, self.time_out, uid, canary, start)
            return
        eventful = member.conviction or pool.canaries.all_fail
        for canary in pool.canaries.due(member, start):
            result = self.answer(uid, canary)
            eventful = eventful or result.failed
            pool.note_canary(uid, canary, result, start, self.now)
            self.totals["Canaries"] += 1
        if eventful or pool.events:
            self.settle()
        else:
            self.schedule(member)

    def time_out(self, uid, canary, start):
        self.asking.remove(uid)
        if canary:
            result = TIMED_OUT if uid in self.silent else self.answer(uid, canary)
            self.pool.note_canary(uid, canary, result, start, self.now)
        self.settle()

    def answer(self, uid, canary):
        luck = self.chance.random()
        if uid == self.overloaded or luck > 0.99 or (uid == self.bad and self.fault == TURNS_AWAY):
            return BUSY
        if self.outage or luck < self.flake_rate / 10 or (uid == self.bad and self.fault == FAULTS[0]):
            return EMPTY
        if luck < self.flake_rate or (uid == self.bad and self.fault == OFF_TOPIC and canary.tool_call):
            return WRONG
        return PASSED

    def request(self, first, code, retry_code=None):
        others = [replica for replica in self.pool.replicas if replica != first]
        attempts = [(first, code)]
        if others:
            second = self.chance.choice(others)
            broken = self.outage or (second == self.bad and self.fault in FAULTS[:2])
            attempts.append((second, "empty_response" if broken else retry_code))
        request_id = str(next(self.ids))
        for number, (replica, fault) in enumerate(attempts, 1):
            about = {"guard": "guard", "replica": replica, "request_id": request_id, "attempt": number}
            tenant = 0 if number == 1 and fault != "stalled" else None
            if fault:
                self.pool.note_outcome(Outcome(**about, code=fault, tenant=tenant), self.now)
        self.totals["Live faults"] += 1
        self.settle()

    def chance_fault(self):
        self.request(self.chance.choice(self.pool.replicas), "empty_response")

    def poison(self):
        self.request(self.chance.choice(self.pool.replicas), "empty_response", "empty_response")

    def burst(self, count, action):
        for _ in range(count):
            self.after(self.chance.uniform(0, 300), action)

    def overload(self):
        slow = self.chance.choice(self.groups).uid
        if slow != self.bad:
            self.overloaded = slow
            self.burst(100, lambda: self.request(slow, "stalled"))
            self.after(300, setattr, self, "overloaded", None)
            self.report(slow, self.now + 300, sends_tokens=True, counters_move=True)

    def fill_up(self):
        """Its queue is so long that canaries time out. Its callers get tokens."""
        self.fall_silent(self.chance.uniform(120, 900), "Busy spells", sends_tokens=True, counters_move=True)

    def long_prefill(self):
        """It does nothing else. A CPU reads in many small steps, and a GPU may take one, in which no counter moves."""
        tokens, speed = self.chance.choice([(10_000, 30), (30_000, 100), (500_000, 2000), (1_000_000, 5000)])
        self.fall_silent(tokens / speed, "Long prefills", counters_move=speed < 1000, prompt_tokens=tokens)

    def fall_silent(self, seconds, kind, **signs):
        uid = self.chance.choice(self.groups).uid
        if uid not in (self.bad, self.overloaded, *self.silent):
            self.totals[kind] += 1
            self.silent.add(uid)
            self.after(seconds, self.silent.discard, uid)
            self.report(uid, self.now + seconds, **signs)

    def report(self, uid, until, sends_tokens=False, counters_move=False, prompt_tokens=500):
        """What the processors and the engine's own metrics tell of a group that has callers."""
        pool, member = self.pool, self.pool.members.get(uid)
        if member is None or uid in self.out:
            return
        is_over = self.now >= until
        worked, waiting = sends_tokens or is_over, {"in_flight": 1 - is_over, "longest_prompt_tokens": prompt_tokens}
        pool.note_traffic("processor", Traffic(guard="guard", replica=uid, worked=worked, **waiting), self.now)
        if self.has_counters and member in pool.hangs.due_looks(self.now):
            pool.hangs.note_counters(member, f"{self.now if counters_move else 0}".encode(), self.now)
        self.settle()
        if not is_over:
            self.after(REPORT_SECONDS, self.report, uid, until, sends_tokens, counters_move, prompt_tokens)

    def break_everything(self):
        if self.bad is None:
            self.outage = True
            self.after(600, setattr, self, "outage", False)

    def roll(self):
        for index in range(len(self.groups)):
            self.after(120 * index, self.replace, index)

    def replace(self, index):
        if self.groups[index].uid != self.bad:
            self.groups[index] = self.new_group()
            self.configure()

    def go_bad(self):
        if self.bad is None and not (self.outage or self.overloaded or self.silent or self.out):
            self.bad, self.fault = self.chance.choice(self.groups).uid, self.chance.choice(FAULTS)
            self.bad_since = self.now
            self.after(HOUR, self.mend)
            if self.fault in FAULTS[:2]:
                self.bad_traffic(self.bad)
            elif self.fault != OFF_TOPIC:
                self.silent |= {self.bad} if self.fault == HUNG else set()
                self.report(self.bad, self.now + HOUR)

    def bad_traffic(self, uid):
        if uid == self.bad:
            if uid not in self.out:
                self.request(uid, "empty_response")
            self.after(self.chance.expovariate(REQUESTS_PER_GROUP_SECOND), self.bad_traffic, uid)

    def mend(self):
        self.totals[MISSED] += self.bad_since is not None
        self.after(3 * HOUR, self.check_return, self.bad)
        self.silent.discard(self.bad)
        self.bad = self.bad_since = None

    def check_return(self, uid):
        member = self.pool.members.get(uid)
        conviction = member and member.conviction
        self.totals[STUCK] += bool(conviction and conviction.since < self.now - 3 * HOUR)


def simulate(groups, days, seed):
    totals, delays = Counter(), defaultdict(list)
    for number, size in enumerate(itertools.cycle(SIZES)):
        left = groups - totals["Groups"]
        if not left:
            return totals, delays
        size = size if left - size > 1 else left
        totals.update(Groups=size, Guards=1)
        World(size, random.Random(f"{seed}/{number}"), totals, delays).run(days * DAY)
    raise AssertionError


def serving_callers(tenants, chance):
    rollout = Rollout("a0", "a1", "a2", "a3", gated=False, canaries=[], agreement="Off")
    return Callers(rollout, tenants, chance.random()).send(BASELINE_REQUESTS, per_report=1000)


def stranger(chance):
    fault_rate = min(0.1, max(0.0001, chance.lognormvariate(math.log(0.001), 2)))
    return Tenant(str(chance.random()), chance.paretovariate(1), fault_rate, chance.choice([None, chance.random()]))


def alarms_in_a_sound_rollout(chance):
    count, floods_at = chance.choice([1, 2, 3, 5, 10, 20, 40]), chance.randrange(3)
    callers = serving_callers([stranger(chance) for _ in range(count)], chance)
    rollout, tenants = callers.rollout, callers.tenants
    for step in range(4):
        tenants = [stranger(chance) if chance.random() < 0.1 else tenant for tenant in tenants]
        for tenant in tenants:
            tenant.weight = chance.paretovariate(1)
        largest = max(tenants, key=lambda tenant: tenant.weight)
        usual, largest.fault_rate = largest.fault_rate, 0.1 if step == floods_at else largest.fault_rate
        stuck = Tenant(largest.name, largest.weight / 20, 1, conversation="stuck", pinned_to=f"b{step}")
        callers.tenants = [*tenants, stuck]
        rollout.add(f"b{step}").remove(f"a{step}")
        callers.send(STEP_REQUESTS + 2000 * (step == 3), per_report=400)
        largest.fault_rate = usual if count == 1 else largest.fault_rate
    return [event for event in rollout.events if event.reason in ALARMS]


def requests_to_catch(fault_rate, tenants, chance):
    """How many the new revision has served by then, and whether old groups are left."""
    callers = serving_callers(several_tenants(tenants, chance), chance)
    callers.faults, callers.tool_calls = ({"b": fault_rate - 0.001}, {}) if fault_rate else ({}, {"b": 0.5})
    rollout, alarm = callers.rollout, Reason.WORSE_THAN_LAST_REVISION if fault_rate else Reason.BEHAVIOUR_CHANGED
    for sent in range(0, MAX_REQUESTS, 50):
        if sent % STEP_REQUESTS == 0 and (step := sent // STEP_REQUESTS) < 4:
            rollout.add(f"b{step}").remove(f"a{step}")
        if callers.send(50, per_report=50).rollout.told(alarm):
            return callers.sent["b"], "a3" in rollout.groups
    return math.inf, False


def simulate_rollouts(count, seed):
    print(
        "| The new revision has | Tenants | Median | p90 | Missed | Before the last step |\n|---|--:|--:|--:|--:|--:|"
    )
    for (name, fault_rate), tenants in itertools.product(BAD_REVISIONS.items(), (1, 20)):
        seeds = (random.Random(f"{seed}/{name}/{number}") for number in range(max(1, count // 50)))
        requests, in_time = zip(*sorted(requests_to_catch(fault_rate, tenants, one) for one in seeds), strict=True)
        figures = f"{statistics.median(requests):,.0f} | {requests[int(0.9 * len(requests))]:,.0f}"
        print(f"| {name} | {tenants} | {figures} | {requests.count(math.inf)} | {sum(in_time)} of {len(in_time)} |")
    alarms = [one for number in range(count) for one in alarms_in_a_sound_rollout(random.Random(f"{seed}/{number}"))]
    print(f"\nFalse alarms in {count:,} sound rollouts: {len(alarms)}", *(one.message for one in alarms), sep="\n")
    return len(alarms)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--groups", type=int, default=1000)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rollouts", type=int)
    options = parser.parse_args()
    if options.rollouts:
        sys.exit(bool(simulate_rollouts(options.rollouts, options.seed)))
    if options.groups < 2:
        parser.error("--groups must be at least 2, because the last group is never taken out")
    totals, delays = simulate(options.groups, options.days, options.seed)
    report(totals, delays)
    sys.exit(any(totals[name] for name in MUST_BE_ZERO))


def report(totals, delays):
    print("| Fault | Taken out | Median | p99 | Worst |\n|---|---|---|---|---|")
    for fault, seconds in sorted(delays.items()):
        seconds.sort()
        times = (statistics.median(seconds), seconds[int(0.99 * len(seconds))], seconds[-1])
        print(f"| {fault} | {len(seconds):,} | {' | '.join(f'{time:.1f} s' for time in times)} |")
    print("\n| Count | |\n|---|---|")
    for name in ("Guards", "Groups", "Canaries", "Live faults", "Busy spells", "Long prefills", *MUST_BE_ZERO):
        print(f"| {name} | {totals[name]:,} |")


if __name__ == "__main__":
    main()
