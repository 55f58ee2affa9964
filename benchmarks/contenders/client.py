"""What all contenders' clients share: the timing, and the checking of answers."""

from __future__ import annotations

import asyncio
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from benchmarks.datasets import Dataset
from benchmarks.tasks import Task

Call: TypeAlias = Callable[[Any], Any]
# A start and an end on the monotonic clock, which all processes share.
Span: TypeAlias = tuple[float, float]


class Client:
    def __init__(self) -> None:
        self._calls: dict[Task, Call] = {}
        self._inserted = 0
        self._stop_sampling = threading.Event()

    def connect(self, address: str, folder: Path) -> None:
        raise NotImplementedError

    def load(self, dataset: Dataset) -> None:
        raise NotImplementedError

    def forms(self, task: Task) -> Mapping[str, Call]:
        """The ways to make the call, by name. Each takes task.question() and gives numpy."""
        raise NotImplementedError

    def prepare(self, task: Task) -> str:
        """Keeps the fastest form of the call, and names it if there was a choice."""
        forms = self.forms(task)
        times: dict[str, list[float]] = {name: [] for name in forms}
        # Seeds of their own, or a later form would find its rows in the cache.
        seeds = itertools.count(1 << 32)
        for _ in range(5 if len(forms) > 1 else 0):
            for name, call in forms.items():
                self._calls[task] = call
                times[name] += self.round(task, next(seeds), 0.02, 1)
        best = min(forms, key=lambda name: statistics.median(times[name] or [0]))
        self._calls[task] = forms[best]
        return best if len(forms) > 1 else ""

    def round(self, task: Task, seed: int, seconds: float, least_calls: int) -> list[float]:
        """The time of each call."""
        spans = self._spans(task, seed)
        # The first call wakes processes that slept through the other contenders' rounds.
        next(spans)
        deadline = time.monotonic() + seconds
        times: list[float] = []
        while len(times) < least_calls or time.monotonic() < deadline:
            start, end = next(spans)
            times.append(end - start)
        return times

    def count_calls(self, task: Task, seed: int, window: Span) -> int:
        time.sleep(max(window[0] - time.monotonic(), 0))
        # Checking every answer would take the processors from the server.
        spans = self._spans(task, seed, check_every=32)
        return sum(1 for _ in itertools.takewhile(lambda span: span[1] < window[1], spans))

    def start_sampling(self, task: Task, seed: int) -> None:
        def sample() -> list[Span]:
            spans = []
            for span in self._spans(task, seed):
                spans.append(span)
                if self._stop_sampling.is_set():
                    break
            return spans

        self._stop_sampling.clear()
        self._samples = ThreadPoolExecutor(1).submit(sample)

    def stop_sampling(self) -> list[Span]:
        self._stop_sampling.set()
        return self._samples.result()

    def _spans(self, task: Task, seed: int, check_every: int = 1) -> Iterator[Span]:
        call, random = self._calls[task], np.random.default_rng(seed)
        read_back = None
        if task.action == "insert":
            read_back, *_ = self.forms(replace(task, action="read")).values()
        for number in itertools.count():
            if read_back:
                rows = np.arange(task.count) + self._inserted
                self._inserted += task.count
            else:
                rows = task.draw(random)
            question = task.question(rows)
            answer, span = self._timed(call, question)
            if number % check_every == 0:
                task.check(rows, read_back(question[0]) if read_back else answer)
            # Otherwise the next call would be charged for freeing it.
            del answer
            yield span

    def _timed(self, call: Call, question: Any) -> tuple[Any, Span]:
        start = time.monotonic()
        answer = call(question)
        return answer, (start, time.monotonic())


class AwaitingClient(Client):
    """Its forms are awaited, and timed from inside a task."""

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.new_event_loop()

    def _timed(self, call: Call, question: Any) -> tuple[Any, Span]:
        async def timed() -> tuple[Any, Span]:
            start = time.monotonic()
            answer = await call(question)
            return answer, (start, time.monotonic())

        return self._loop.run_until_complete(timed())
