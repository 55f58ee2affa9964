"""A live mirror while its table is trained: its reads, its lag, and what it costs the trainer."""

import time
from collections import defaultdict

import numpy as np

from benchmarks.datasets import Dataset
from benchmarks.results import Timing
from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Run, rotated, seeds
from benchmarks.stage import Stage
from benchmarks.tasks import Task
from benchmarks.worker import Worker

_LIVE = "TensorTable live mirror"


def live(run: Run) -> None:
    scale = run.scale
    table = Dataset("table", scale.rows)
    run.result.about = (
        f"A durable table of {table.rows:,} rows of 64 float32. One process applies gradients to "
        "random keys without pause, and another has a live mirror. The static mirror and Valkey "
        "are read beside the same trainer, which does not write them. Lag counts from a step's "
        "acknowledgement until a read sees it."
    )
    with Stage(run.scratch, durable=True) as stage:
        [trainer] = stage.new_clients(OURS, 1, "live:Trainer")
        [server] = stage.new_clients(OURS, 1, "live:LiveClient")
        trainer.call("load", table)
        _catching_up(run, trainer, server, table)
        for count in (scale.few, scale.usual):
            _cost_to_the_trainer(run, trainer, server, table, count)
            _lag(run, trainer, server, table, count)
        _reads(run, stage, trainer, server, table)


def _catching_up(run: Run, trainer: Worker, server: Worker, table: Dataset) -> None:
    downloads, restarts = [], []
    for _ in range(run.scale.repeats):
        downloads.append(server.call("open", table, 0, True))
        server.call("close")
        steps = trainer.call("change", table.rows // 100, run.scale.usual)
        restarts.append(server.call("open", table, steps))
        server.call("close")
    run.report("A full download", float(np.median(downloads)), " s")
    share = 100 * float(np.median(restarts) / np.median(downloads))
    run.report("A restart after a 1% change, against a full download", share, "%", at_most=5)


def _cost_to_the_trainer(
    run: Run, trainer: Worker, server: Worker, table: Dataset, count: int
) -> None:
    def mean_step() -> float:
        trainer.call("start", count)
        time.sleep(5 * run.scale.round_seconds)
        return float(np.mean([end - start for _, start, end in trainer.call("stop")]))

    alone, followed = [], []
    for _ in range(run.scale.rounds):
        alone.append(mean_step())
        server.call("open", table, 0)
        followed.append(mean_step())
        server.call("close")
    slowed = 100 * float(np.median(followed) / np.median(alone) - 1)
    run.report(f"Steps of {count:,} keys: the trainer is slowed by", slowed, "%", at_most=10)


def _lag(run: Run, trainer: Worker, server: Worker, table: Dataset, count: int) -> None:
    server.call("open", table, 0)
    trainer.call("start", count)
    # Long enough for saves and folds to count.
    counts, seen_at = np.array(server.call("watch", 300 * run.scale.round_seconds)).T
    numbers, _, acknowledged = np.array(trainer.call("stop")).T
    server.call("close")
    is_watched = (numbers > counts[0]) & (numbers <= counts[-1])
    lags = seen_at[counts.searchsorted(numbers[is_watched])] - acknowledged[is_watched]
    median, p99 = 1000 * np.percentile(np.maximum(lags, 0), [50, 99])
    run.report(f"Steps of {count:,} keys: median lag", median, " ms", at_most=10)
    run.report(f"Steps of {count:,} keys: p99 lag", p99, " ms", at_most=100)


def _reads(run: Run, stage: Stage, trainer: Worker, server: Worker, table: Dataset) -> None:
    scale, readers = run.scale, {_LIVE: server}
    if run.present("mirror"):
        readers[CONTENDERS["mirror"].label] = stage.client("mirror")
    if run.present("valkey"):
        run.stage.load("valkey", table)
        readers[CONTENDERS["valkey"].label] = run.stage.client("valkey")
    server.call("open", table, 0)
    for count in (scale.few, scale.usual):
        task, case = Task("read", (table,), count), f"{count:,} keys"
        forms = {label: reader.call("prepare", task) for label, reader in readers.items()}
        times: dict[str, list[float]] = defaultdict(list)
        trainer.call("start", scale.usual)
        for number in range(scale.rounds + 1):
            seed = next(seeds)
            for label in rotated(list(readers), number):
                measured = readers[label].call("round", task, seed, scale.round_seconds, 2)
                times[label] += measured if number else []
        trainer.call("stop")
        timings = {label: Timing.of(case, label, times[label], forms[label]) for label in readers}
        run.result.timings += timings.values()
        ours = timings[_LIVE].p50
        static, valkey = (timings.get(CONTENDERS[name].label) for name in ("mirror", "valkey"))
        against_static = ours / static.p50 if static else None
        run.report(f"{case}: time against a static mirror", against_static, at_most=1.5)
        speed, target = valkey.p50 / ours if valkey else None, 2 if count == scale.few else None
        run.report(f"{case}: speed against Valkey", speed, at_least=target)
