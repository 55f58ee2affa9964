"""Find while the server is busy with something long."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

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
    table, words = Dataset("table", rows * 4 // 5, width=16), Dataset("words", rows, "strings")
    full, grown = Dataset("full", rows * 5 // 2, width=16), Dataset("grown", 10 * rows, width=16)
    entries, pause = rows * 3 // 10, 10 * scale.round_seconds
    with Stage(run.scratch, durable=True) as stage:
        [jobs] = stage.new_clients(OURS, 1, "long_jobs:LongJobs")
        [reader] = stage.new_clients(OURS, 1, "long_jobs:Reader")

        @contextmanager
        def reading(dataset: Dataset, label: str) -> Iterator[None]:
            stored_files.wait_for_snapshots(stage.data_dir)
            reader.call("start", dataset, scale.few)
            yield
            stored_files.wait_for_snapshots(stage.data_dir)
            run.report(f"{label}: the longest wait", 1000 * reader.call("stop"), " ms", at_most=50)

        jobs.call("create", table, 0, {})
        with reading(table, "Nothing"):
            time.sleep(pause)
        for verb in ("Inserting", "Overwriting"):
            with reading(table, f"{verb} {table.rows:,} rows in one call"):
                jobs.call("insert_at_once", table)
        with reading(table, "A snapshot"):
            _snapshot(stage, jobs, table)
        with reading(table, "A copy and a publish"):
            jobs.call("copy_and_publish", table, "copy")
        with reading(table, f"Assigning {table.rows:,} rows"):
            jobs.call("assign", table)
        with reading(table, f"A new optimizer, and its step on {table.rows:,} rows"):
            jobs.call("train", table)
        jobs.call("encode_map", entries)
        with reading(table, f"Decoding and publishing a TensorMap of {entries:,} entries"):
            jobs.call("publish_map", "map")
        with reading(table, "Copying it, writing to the copy and stacking its keys"):
            jobs.call("change_a_copy_of_map", "map", entries)
        with reading(table, "Freeing it"):
            jobs.call("delete_map", "map")
            time.sleep(pause)
        jobs.call("create", words, 0, {})
        with reading(words, f"Inserting {words.rows:,} string keys in one call"):
            jobs.call("insert_at_once", words)
        jobs.call("create", full, full.rows, {})
        with reading(full, f"Removing {2 * rows:,} keys"):
            jobs.call("remove_at_once", full, 2 * rows)
        jobs.call("delete", full.name)
        jobs.call("create", full, full.rows, {"ttl": 3600})
        with reading(full, f"Expiring {full.rows:,} keys"):
            jobs.call("expire", full)
        jobs.call("delete", full.name)
        jobs.call("create", full, full.rows, {})
        with reading(full, f"A max_rows that evicts {2 * rows:,} keys"):
            jobs.call("limit_rows", full, full.rows - 2 * rows)
        jobs.call("create", grown, 0, {})
        with reading(grown, f"Growing to {grown.rows:,} rows"):
            jobs.call("grow", grown)
        with reading(table, "Deleting that table"):
            jobs.call("delete", grown.name)
            time.sleep(pause / 2)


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
