"""Find while the server is busy with something long."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import stored_files
from benchmarks.contenders.client import Span
from benchmarks.datasets import Dataset
from benchmarks.results import Timing
from benchmarks.roster import OURS
from benchmarks.run import Run, seeds
from benchmarks.stage import Stage
from benchmarks.tasks import Task
from benchmarks.worker import Worker


def interference(run: Run) -> None:
    scale = run.scale
    table = Dataset("table", scale.rows)
    brimful, other = replace(table, name="brimful"), Dataset("other", scale.rows, seed=1)
    run.result.about = (
        f"Find in a durable table of {table.rows:,} rows of 64 float32, while that table is "
        "snapshotted or rehashed, or another as large is loaded. Only calls that overlap the "
        "event count."
    )
    times: dict[str, list[float]] = defaultdict(list)
    extra_memory: list[float] = []
    with Stage(run.scratch, durable=True) as stage:
        writer, reader = stage.new_writer(), stage.client(OURS)

        def sample(label: str, dataset: Dataset, event: Callable[[], Span]) -> None:
            stored_files.wait_for_snapshots(stage.data_dir)
            task = Task("read", (dataset,), scale.usual)
            reader.call("prepare", task)
            reader.call("round", task, next(seeds), 0, 8)
            reader.call("start_sampling", task, next(seeds))
            begun, over = event()
            spans = reader.call("stop_sampling")
            times[label] += [end - start for start, end in spans if end > begun and start < over]

        def quiet() -> Span:
            start = time.monotonic()
            time.sleep(10 * scale.round_seconds)
            return start, time.monotonic()

        def snapshot() -> Span:
            span, extra = _snapshot(stage, writer, table)
            extra_memory.append(extra)
            return span

        writer.call("load", table)
        # First, as memory that the other events leave with the allocator could hide a snapshot's.
        for _ in range(scale.repeats):
            sample("Quiet", table, quiet)
            sample("During a snapshot", table, snapshot)
        for _ in range(scale.repeats):
            writer.call("fill_to_brim", brimful)
            sample("During a rehash", brimful, lambda: writer.call("rehash", brimful))
            sample("During a load", table, lambda: writer.call("load_at_once", other))
            writer.call("delete", other.name)
    if unseen := [label for label, seconds in times.items() if not seconds]:
        raise RuntimeError(f"no call overlapped its event: {unseen}")
    run.result.timings = [Timing.of(f"{scale.usual:,} keys", *each) for each in times.items()]
    calm, *disturbed = run.result.timings
    for timing in disturbed:
        run.report(f"{timing.contender}: p99 against quiet", timing.p99 / calm.p99, at_most=5)
    run.report("Extra resident memory during a snapshot", 100 * max(extra_memory), "%", at_most=15)


def stalls(run: Run) -> None:
    scale, rows = run.scale, run.scale.rows
    run.result.about = (
        f"The longest that any Find of {scale.few} keys took, in a durable table of 16 float32, "
        "while another client did a long job and until any snapshot after it was over. The finds "
        "are in the table that the job is about, if there is one."
    )
    inserted = Dataset("inserted", rows * 4 // 5, width=16)
    full, grown = (
        Dataset(*each, width=16) for each in [("full", rows * 5 // 2), ("grown", 10 * rows)]
    )
    entries = rows * 3 // 10
    with Stage(run.scratch, durable=True) as stage:
        [jobs] = stage.new_clients(OURS, 1, "long_jobs:LongJobs")
        [reader] = stage.new_clients(OURS, 1, "long_jobs:Reader")

        def measure(label: str, table: Dataset, job: Callable[[], object]) -> None:
            stored_files.wait_for_snapshots(stage.data_dir)
            reader.call("start", table, scale.few)
            job()
            stored_files.wait_for_snapshots(stage.data_dir)
            run.report(f"{label}: the longest wait", 1000 * reader.call("stop"), " ms", at_most=50)

        def call(*arguments: Any) -> Callable[[], object]:
            return partial(jobs.call, *arguments)

        jobs.call("create", inserted, 0, {})
        measure("Nothing", inserted, partial(time.sleep, 10 * scale.round_seconds))
        for verb in ("Inserting", "Overwriting"):
            label = f"{verb} {inserted.rows:,} rows in one call"
            measure(label, inserted, call("insert_at_once", inserted))
        measure("A snapshot", inserted, partial(_snapshot, stage, jobs, inserted))
        measure("A copy and a publish", inserted, call("copy_and_publish", inserted, "copy"))
        jobs.call("encode_map", entries)
        label = f"a TensorMap of {entries:,} entries"
        measure(f"Decoding and publishing {label}", inserted, call("publish_map", "map"))
        measure(f"Freeing {label}", inserted, call("delete_map", "map", 10 * scale.round_seconds))
        for label, settings, job in [
            (f"Removing {2 * rows:,} keys", {}, call("remove_at_once", full, 2 * rows)),
            (f"Expiring {full.rows:,} keys", {"ttl": 3600}, call("expire", full)),
            (
                f"A max_rows that evicts {2 * rows:,} keys",
                {"max_rows": full.rows},
                call("limit_rows", full, full.rows - 2 * rows),
            ),
        ]:
            jobs.call("create", full, full.rows, settings)
            measure(label, full, job)
            jobs.call("delete", full.name)
        jobs.call("create", grown, 0, {})
        measure(f"Growing to {grown.rows:,} rows", grown, call("load", grown))


def _snapshot(stage: Stage, writer: Worker, table: Dataset) -> tuple[Span, float]:
    """Overwrites rows until one begins. Gives its span, and the share by which memory rose."""
    data_dir, process = stage.data_dir, stage.server(OURS).process
    before = peak = process.resident_bytes()
    old, step = stored_files.sizes(data_dir, ".array").keys(), table.rows // 64
    for _ in range(4 * table.rows // step):
        writer.call("overwrite", table, step)
        if stored_files.is_taking_snapshot(data_dir):
            break
    start = time.monotonic()
    while stored_files.is_taking_snapshot(data_dir) and time.monotonic() < start + 600:
        peak = max(peak, process.resident_bytes())
        time.sleep(0.01)
    if stored_files.sizes(data_dir, ".array").keys() <= old:
        raise RuntimeError("overwrites brought about no snapshot")
    return (start, time.monotonic()), peak / before - 1
