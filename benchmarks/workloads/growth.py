"""What more rows, awkward keys and more clients cost."""

import time

import numpy as np

from benchmarks.datasets import Dataset
from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Entry, Run, seeds
from benchmarks.stage import Stage
from benchmarks.tasks import Task

_TURNOVERS = 3


def memory(run: Run) -> None:
    table = Dataset("table", run.scale.rows)
    run.result.about = (
        f"A fresh server's resident memory after inserting {table.rows:,} rows of 64 float32 "
        "(264 bytes with the key), less its size when empty."
    )
    task = Task("read", (table,), run.scale.few)
    for name in run.present(OURS, "valkey"):
        with Stage(run.scratch) as stage:
            process, client = stage.server(name).process, stage.client(name)
            empty = process.resident_bytes()
            stage.load(name, table)
            client.call("prepare", task)
            client.call("round", task, next(seeds), 0, 16)
            each = (process.resident_bytes() - empty) / table.rows
        target = 330 if name == OURS else None
        run.report(CONTENDERS[name].label, each, " bytes a row", at_most=target)


def scaling(run: Run) -> None:
    rows, count = run.scale.rows, run.scale.usual
    run.result.about = (
        f"Find in tables of {rows:,} rows of 64 float32, unless said. Churn removed and replaced "
        f"every key {_TURNOVERS} times."
    )
    table, churned = Dataset("table", rows), Dataset("churned", rows, seed=1)
    tasks = {
        "Random keys": Task("read", (table,), count),
        f"{10 * rows:,} rows": Task("read", (Dataset("large", 10 * rows, seed=2),), count),
        "Sequential keys": Task("read", (Dataset("sequential", rows, "sequential"),), count),
        "Keys 2^20 apart": Task("read", (Dataset("strided", rows, "strided"),), count),
        "Zipf keys (1.1)": Task("read", (table,), count, is_zipf=True),
        "After churn": Task("read", (churned,), count),
    }
    # A stage of its own gives the gigabytes back afterwards.
    with Stage(run.scratch) as stage:
        stage.new_writer().call("churn", churned, _TURNOVERS)
        stage.note_loaded(OURS, churned)
        entries = [Entry(OURS, task, label) for label, task in tasks.items()]
        medians = run.race(f"{count:,} keys", entries, stage)
    usual = medians.pop("Random keys")
    for label, median in medians.items():
        run.report(f"{label}: time per key against random keys", median / usual, at_most=1.5)


def clients(run: Run) -> None:
    scale = run.scale
    table, seconds = Dataset("table", scale.rows), 10 * scale.round_seconds
    run.result.about = (
        f"Client processes that each call Find without pause, in {table.rows:,} rows of 64 "
        "float32. They share the processors with the server."
    )
    with Stage(run.scratch) as stage:
        stage.load(OURS, table)
        workers = stage.new_clients(OURS, scale.crowd)
        for count in (scale.few, scale.usual):
            task = Task("read", (table,), count)
            for worker in workers:
                worker.call("prepare", task)
                worker.call("round", task, next(seeds), 0, 4)
            calls = {size: np.zeros(size) for size in (2, scale.crowd)}
            for repeat in range(scale.repeats):
                for size in sorted(calls, reverse=bool(repeat % 2)):
                    start = time.monotonic() + 0.05
                    for worker in workers[:size]:
                        worker.begin("count_calls", task, next(seeds), (start, start + seconds))
                    calls[size] += [worker.result() for worker in workers[:size]]
            for size, made in calls.items():
                rate = made.sum() / (seconds * scale.repeats)
                run.report(f"{count:,} keys, {size} clients: throughput", rate, " calls/s")
            case, crowd = f"{count:,} keys, {scale.crowd} clients", calls[scale.crowd]
            gain, share = crowd.sum() / calls[2].sum(), 100 * crowd.min() / crowd.mean()
            run.report(f"{case}: throughput against 2", gain, at_least=1)
            run.report(f"{case}: the slowest one's part of an even share", share, "%", at_least=50)
