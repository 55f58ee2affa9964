"""One workload's run: who takes part, their interleaved rounds, and the figures."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from benchmarks.results import Figure, Result, Timing
from benchmarks.roster import CONTENDERS, OURS
from benchmarks.scale import Scale
from benchmarks.stage import Stage
from benchmarks.tasks import Task
from benchmarks.worker import Worker

# No round repeats an earlier one's keys.
seeds = itertools.count()
T = TypeVar("T")


def rotated(entries: list[T], round_number: int) -> list[T]:
    """The order of turns in a round. Each round starts one entry later."""
    first = round_number % len(entries)
    return entries[first:] + entries[:first]


@dataclass(frozen=True)
class Entry:
    contender: str
    task: Task
    # Where one contender enters more than once.
    label: str = ""


@dataclass
class Run:
    scale: Scale
    peers: Collection[str]
    scratch: Path
    # In memory, and shared with the other workloads.
    stage: Stage
    result: Result = field(default_factory=Result)

    def present(self, *names: str) -> list[str]:
        """Those that can take part. The rest are reported."""
        for name in names:
            contender = CONTENDERS[name]
            if name != OURS and name not in self.peers:
                self.result.absent[contender.label] = "left out by --peers"
            elif lacking := contender.lacks():
                self.result.absent[contender.label] = f"missing {', '.join(lacking)}"
        return [name for name in names if CONTENDERS[name].label not in self.result.absent]

    def race(
        self,
        case: str,
        entries: Iterable[Entry],
        stage: Stage | None = None,
        *,
        calls: int | None = None,
        after_round: Callable[[], object] = lambda: None,
    ) -> dict[str, float]:
        """Each entry's p50, by its label or else its name. A round is timed, or has `calls`."""
        stage, entries = stage or self.stage, list(entries)
        forms: dict[Entry, str] = {}
        for entry in entries:
            for dataset in entry.task.datasets:
                stage.load(entry.contender, dataset)
            forms[entry] = stage.client(entry.contender).call("prepare", entry.task)
        length = (0, calls) if calls else (self.scale.round_seconds, 2)
        times: dict[Entry, list[float]] = {entry: [] for entry in entries}
        # Round 0 warms up. Short rounds in rotating order spread the machine's moods over all.
        for number in range(self.scale.rounds + 1):
            seed = next(seeds)
            for entry in rotated(entries, number):
                measured = stage.client(entry.contender).call("round", entry.task, seed, *length)
                times[entry] += measured if number else []
                after_round()
        medians = {}
        for entry in entries:
            label = entry.label or CONTENDERS[entry.contender].label
            timing = Timing.of(case, label, times[entry], forms[entry])
            self.result.timings.append(timing)
            medians[entry.label or entry.contender] = timing.p50
        return medians

    def race_workers(
        self, case: str, workers: dict[str, Worker], rounds: int, method: str, *arguments: object
    ) -> dict[str, float]:
        """As race(), for workers whose `method` takes a seed and gives the times of a round."""
        labels = list(workers)
        times: dict[str, list[float]] = {label: [] for label in labels}
        for number in range(rounds + 1):
            for label in rotated(labels, number):
                measured = workers[label].call(method, next(seeds), *arguments)
                times[label] += measured if number else []
        timings = [Timing.of(case, label, times[label]) for label in labels]
        self.result.timings += timings
        return {timing.contender: timing.p50 for timing in timings}

    def report(
        self,
        what: str,
        value: float | None,
        unit: str = "x",
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        self.result.figures.append(Figure(what, value, unit, at_least, at_most))

    def report_speed(
        self,
        case: str,
        medians: dict[str, float],
        peer: str,
        target: float | None,
        ours: str = OURS,
    ) -> None:
        ratio = medians[peer] / medians[ours] if {peer, ours} <= medians.keys() else None
        what = f"{case}: speed of {CONTENDERS[ours].label} against {CONTENDERS[peer].label}"
        self.report(what, ratio, at_least=target)
