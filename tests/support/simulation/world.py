"""Time and chance: everything that happens in a history follows from its seed."""

import heapq
import random
from collections import Counter

# How likely each fault is, at each moment when it can happen. A history has a random subset of them.
FAULTS = {
    "request fails": 0.05,
    "reply lost": 0.08,
    "request hangs": 0.01,
    "request hedged": 0.15,
    "job lost": 0.05,
    "job repeated": 0.1,
    "job refused": 0.05,
    "report lost": 0.08,
    "report repeated": 0.15,
    "report late": 0.1,
    "worker killed": 0.015,
    "worker frozen": 0.015,
    "worker leaves": 0.015,
    "worker denied": 0.3,
    "head killed": 0.02,
    "head killed while finishing": 0.15,
    "source replaced": 0.008,
    "later run writes": 0.015,
    "upload aborted": 0.015,
}
MOST_ACTIONS = 20_000


class Broken(AssertionError):
    """A promise was not kept."""


def promise(is_kept, which):
    if not is_kept:
        raise Broken(which)


class World:
    def __init__(self, seed, tell=None):
        self.rng = random.Random(seed)
        self.now_s = 0.0
        self.tally = Counter()
        self._tell = tell
        self._agenda = []
        self._planned = 0
        share, force = self.rng.choice([0.1, 0.4, 0.8]), self.rng.choice([0.5, 1, 3])
        self._chances = {name: odds * force for name, odds in FAULTS.items() if self.rng.random() < share}
        self._faults_left = 40  # then there is calm, in which a run must end

    def suffers(self, fault):
        if fault not in self._chances or not self._faults_left or self.rng.random() > self._chances[fault]:
            return False
        self._faults_left -= 1
        self.count(fault)
        return True

    def count(self, what):
        self.tally[what] += 1
        self.note(what)

    def note(self, *words):
        if self._tell:
            self._tell(f"{self.now_s:8.3f}", *words)

    def after(self, delay_s, action, *arguments):
        self._planned += 1
        heapq.heappush(self._agenda, (self.now_s + delay_s, self._planned, action, arguments))

    def soon(self, action, *arguments):
        self.after(self.rng.random() * 0.1, action, *arguments)

    def run(self):
        """Until nothing is left to happen, which is after the last zombie has woken."""
        while self._agenda:
            promise(self._planned < MOST_ACTIONS, "the run ends")
            self.now_s, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)
        self.tally["actions"] = self._planned
