"""What a workload measured, and the file that gathers it over runs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Timing:
    case: str
    contender: str
    # In microseconds.
    p50: float
    p99: float
    slowest: float
    calls: int
    # The form of the call that proved fastest, where there was a choice.
    form: str = ""

    @classmethod
    def of(cls, case: str, contender: str, seconds: Sequence[float], form: str = "") -> Self:
        p50, p99, slowest = (round(1e6 * each, 1) for each in np.percentile(seconds, [50, 99, 100]))
        return cls(case, contender, p50, p99, slowest, len(seconds), form)


@dataclass(frozen=True)
class Figure:
    what: str
    # None if a contender that it needs was absent.
    value: float | None
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self) -> bool:
        return (
            self.value is not None
            and (self.at_least is None or self.value >= self.at_least)
            and (self.at_most is None or self.value <= self.at_most)
        )


@dataclass
class Result:
    about: str = ""
    timings: list[Timing] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    # Why each contender that belongs here took no part.
    absent: dict[str, str] = field(default_factory=dict)
    error: str = ""
    machine: dict[str, str] = field(default_factory=dict)
    seconds: float = 0


def read(path: Path) -> dict[str, Result]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    for each in stored.values():
        each["timings"] = [Timing(**timing) for timing in each["timings"]]
        each["figures"] = [Figure(**figure) for figure in each["figures"]]
    return {name: Result(**each) for name, each in stored.items()}


def merge(path: Path, workload: str, result: Result) -> None:
    """Replaces the workload whole, as timings from different runs must not be compared."""
    merged = {name: asdict(each) for name, each in (read(path) | {workload: result}).items()}
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(merged, indent=1) + "\n")
    draft.replace(path)
