"""The head's and the nodes' own code, over a network that loses, delays and repeats messages."""

import heapq
import itertools
import math
import random

import pytest

from wattpace.circuit.allocator import Allocator, Budget, Member
from wattpace.circuit.demand import Need
from wattpace.circuit.lease import DRIFT, LEND_S, Hold, Holder, Share

TICK_S, MOST_W = 0.25, 400.0
CAPS_W = {"feed": 900.0, "a": 500.0, "b": 650.0}


class Node:
    """Its clock drifts, its governor lags its lease, and its guard outlives it."""

    def __init__(self, rng, tickets):
        self.rate, self.offset_s = rng.uniform(1 / DRIFT, DRIFT), rng.uniform(0, 1e6)
        self.share, self.applied = Share(100.0, 100.0), Hold(100.0, 100.0)
        self.tickets, self.demand_w, self.cut_until_s = tickets, MOST_W, 0.0
        self.start(0.0)

    def clock(self, now_s):
        return self.offset_s + self.rate * now_s

    def start(self, now_s):
        def store(share):
            self.share = share

        self.holder = Holder(self.share, self.clock(now_s), store, self.tickets)
        self.apply(now_s)

    def kill(self):
        self.holder, self.applied = None, Hold(self.applied.lasting_w, self.applied.lasting_w)

    def apply(self, now_s):
        if self.holder:
            self.applied = self.holder.hold(self.clock(now_s))
            self.holder.tidy(self.clock(now_s))

    def answer(self, grant, now_s):
        if grant:
            self.holder.accept(grant, self.clock(now_s))
        need = Need(None, 20.0, self.demand_w, MOST_W)
        return self.holder.standing(self.applied, self.clock(now_s)), need


class World:
    def __init__(self, seed, faults=1.0):
        self.rng, self.faults, self.now_s = random.Random(seed), faults, 0.0
        self.numbers, self.events = itertools.count(), []
        self.nodes = {f"n{i}": Node(self.rng, lambda: str(next(self.numbers))) for i in range(5)}
        self.members = [
            Member(key, ("feed", "ab"[i % 2]), 0.0, self.rng.randint(0, 1), self.rng.uniform(1, 2))
            for i, key in enumerate(self.nodes)
        ]
        self.known = dict.fromkeys(self.nodes, (100.0, MOST_W))
        self.sprint_until_s = -math.inf
        self.start_head()

    def start_head(self):
        self.head, self.asked = Allocator(self.known, lambda k: setattr(self, "known", k)), {}
        self.head.arrange(self.members, self.now_s)

    def happens(self, per_s):
        return self.rng.random() < self.faults * per_s * TICK_S

    def send(self, key, act):
        for _ in range(1 + self.happens(0.4)):
            delay_s = self.rng.expovariate(0.2) if self.happens(0.2) else self.rng.uniform(0, 0.02)
            if not self.happens(0.2) and self.now_s >= self.nodes[key].cut_until_s:
                heapq.heappush(self.events, (self.now_s + delay_s, next(self.numbers), act))

    def ask(self, key, grant):
        head, asked_s, node = self.head, self.now_s, self.nodes[key]
        self.asked[key] = asked_s

        def hear(answer):
            # As with HTTP, an answer reaches only the request that it belongs to, and only once.
            if self.head is head and self.asked.get(key) == asked_s:
                del self.asked[key]
                head.hear(key, *answer, asked_s, self.now_s)

        def arrive():
            if node.holder:
                answer = node.answer(grant, self.now_s)
                self.send(key, lambda: hear(answer))

        self.send(key, arrive)

    def tick(self):
        rng, is_sprint = self.rng, self.now_s < self.sprint_until_s
        if self.head:
            budgets = {limit: Budget(w * (1 + is_sprint), w) for limit, w in CAPS_W.items()}
            grants = self.head.round(
                budgets, self.now_s, self.sprint_until_s if is_sprint else math.inf
            )
            for key in self.nodes:
                if key in grants or self.now_s > self.asked.get(key, -9) + 2:
                    self.ask(key, grants.get(key))
        for node in self.nodes.values():
            due_s = self.now_s + rng.uniform(0, TICK_S)
            event = due_s, next(self.numbers), lambda node=node: node.apply(self.now_s)
            heapq.heappush(self.events, event)
        end_s = self.now_s + TICK_S
        while self.events and self.events[0][0] < end_s:
            self.now_s, _, act = heapq.heappop(self.events)
            act()
            self.check()
        self.now_s = end_s
        self.misbehave()

    def misbehave(self):
        rng = self.rng
        for node in self.nodes.values():
            if self.happens(0.5):
                node.demand_w = rng.choice([20.0, MOST_W, rng.uniform(20, MOST_W)])
            if self.happens(0.02):
                node.cut_until_s = self.now_s + rng.expovariate(0.1)
            if node.holder and self.happens(0.02):
                node.kill()
            elif not node.holder and rng.random() < 0.1:
                node.start(self.now_s)
        if self.head and self.happens(0.03):
            self.head = None
        elif not self.head and rng.random() < 0.05:
            self.start_head()
        if self.happens(0.03) and self.now_s > self.sprint_until_s + 2:
            self.sprint_until_s = self.now_s + rng.uniform(1, 9)
        if self.head and self.happens(0.1):  # the operator edits the weights
            self.members = [
                Member(m.key, m.limits, 0.0, m.priority, rng.uniform(0.2, 5)) for m in self.members
            ]
            self.head.arrange(self.members, self.now_s)

    def total_w(self, limit, of=lambda node: node.applied.now_w):
        return sum(of(self.nodes[m.key]) for m in self.members if limit in m.limits)

    def check(self):
        factor = 1 + (self.now_s < self.sprint_until_s + 2 * TICK_S)
        for limit, cap_w in CAPS_W.items():
            assert self.total_w(limit) <= factor * cap_w + 1e-4
            assert self.total_w(limit, lambda node: node.share.fallback_w) <= cap_w + 1e-4

    def run(self, seconds):
        for _ in range(round(seconds / TICK_S)):
            self.tick()


@pytest.mark.parametrize("seed", range(8))
def test_the_leases_in_force_never_exceed_a_limit_and_the_circuit_recovers(seed):
    world = World(seed)
    world.run(120)
    world.faults = 0.0
    for node in world.nodes.values():
        node.demand_w, node.cut_until_s = MOST_W, 0.0
    while not world.head or not all(node.holder for node in world.nodes.values()):
        world.tick()
    world.run(12)
    assert world.total_w("feed") > 0.98 * CAPS_W["feed"]


def test_with_no_head_each_node_comes_back_to_its_fallback():
    world = World(0, faults=0.0)
    busy, *idle = world.nodes.values()
    for node in idle:
        node.demand_w = 20.0
    world.run(5)
    assert busy.applied.now_w == MOST_W
    world.start_head = lambda: None
    world.head = None
    world.run(LEND_S + 1)
    assert all(node.applied.now_w == node.share.fallback_w > 100 for node in world.nodes.values())
    assert world.total_w("feed") == pytest.approx(CAPS_W["feed"])
