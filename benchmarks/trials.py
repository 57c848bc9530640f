"""Timing link-moe beside a peer. Their trials alternate, so a machine that slows down slows both."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

FEWEST_TRIALS, MOST_TRIALS = 3, 15
ENOUGH_SECONDS = 3


@dataclass(frozen=True)
class Race:
    """One job done by link-moe and by a peer, and the ratios of their times that must and should be reached."""

    work: str
    beside: str
    must: float
    goal: float
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    check: Callable[[Any, Any], None] = np.testing.assert_array_equal  # raises if the two results differ
    peer_share: float = 1.0  # of the job, where a peer that takes each pair alone would need minutes for all


@dataclass(frozen=True)
class Outcome:
    race: Race
    ours: list[float]
    peer: list[float]

    @property
    def ratios(self):
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]

    @property
    def verdict(self):
        return verdict(median(self.ratios) >= self.race.must, median(self.ratios) >= self.race.goal)


def run(race, clock=time.perf_counter):
    """Three trials, and more while they are short. Every trial's results are checked, off the clock."""
    race.ours()  # compiles the kernels, or loads them
    ours, peer = [], []
    while len(ours) < FEWEST_TRIALS or (len(ours) < MOST_TRIALS and sum(ours + peer) < ENOUGH_SECONDS):
        (found, our_seconds), (expected, peer_seconds) = _timed(race.ours, clock), _timed(race.peer, clock)
        race.check(found, expected)
        ours.append(our_seconds)
        peer.append(peer_seconds)
    return Outcome(race, ours, [seconds / race.peer_share for seconds in peer])


def _timed(job, clock):
    gc.disable()  # as `timeit` does: a peer that returns a million tuples would pay for collections
    try:
        start = clock()
        return job(), clock() - start
    finally:
        gc.enable()


def verdict(must_met, goal_met):
    return "goal met" if goal_met else "must met" if must_met else "MISSED"


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
