"""What keeping data on disk costs: in writing, in space, and after a crash."""

import os
import statistics
import time
from pathlib import Path

from benchmarks import stored_files
from benchmarks.datasets import Dataset
from benchmarks.roster import OURS
from benchmarks.run import Entry, Run, seeds
from benchmarks.stage import Stage
from benchmarks.tasks import Task, WrongAnswerError
from benchmarks.worker import Worker

_TURNOVERS = 5
_WRITERS = 16


def insert(run: Run) -> None:
    run.result.about = (
        "Durable inserts of fresh rows of 64 float32, beside MSET with appendfsync always. A "
        "snapshot of ours may finish between rounds, so that it does not slow Valkey's."
    )
    case, task = f"{run.scale.usual:,} rows", Task("insert", (Dataset("new", 0),), run.scale.usual)
    with Stage(run.scratch, durable=True) as stage:
        medians = run.race(
            case,
            [Entry(name, task) for name in run.present(OURS, "valkey")],
            stage,
            calls=20,
            after_round=lambda: stored_files.wait_for_snapshots(stage.data_dir),
        )
    run.report_speed(case, medians, "valkey", 3)


def writers(run: Run) -> None:
    scale, seconds = run.scale, 10 * run.scale.round_seconds
    table, crowd = Dataset("table", scale.rows_of_each_feature), min(_WRITERS, scale.crowd)
    run.result.about = (
        f"Client processes that each write {scale.few} random rows without pause, to one durable "
        f"table of {table.rows:,} rows of 64 float32. They share the processors with the server."
    )
    with Stage(run.scratch, durable=True) as stage:
        workers = stage.new_clients(OURS, crowd, "ours:Writer")
        workers[0].call("load", table)

        def write(action: str, size: int, seconds: float) -> tuple[int, float]:
            """How many writes so many clients make, and the seconds until the last has ended."""
            start = time.monotonic() + 0.05
            for worker in workers[:size]:
                window = (start, start + seconds)
                worker.begin("count_writes", action, table, scale.few, next(seeds), window)
            return sum(worker.result() for worker in workers[:size]), time.monotonic() - start

        for action in ("insert", "add"):
            before = workers[0].call("first_column_sum", table)
            acknowledged, _ = write(action, crowd, seconds / 4)
            rates: dict[int, list[float]] = {1: [], crowd: []}
            for repeat in range(scale.repeats):
                for size in sorted(rates, reverse=bool(repeat % 2)):
                    stored_files.wait_for_snapshots(stage.data_dir)
                    writes, elapsed = write(action, size, seconds)
                    rates[size].append(writes / elapsed)
                    acknowledged += writes
            added = workers[0].call("first_column_sum", table) - before
            if action == "add" and added != acknowledged * scale.few:
                raise WrongAnswerError("the table does not hold each acknowledged add once")
            alone, together = map(statistics.mean, rates.values())
            run.report(f"{action}, 1 client", alone, " writes/s")
            run.report(f"{action}, {crowd} clients", together, " writes/s")
            what = f"{action}, {crowd} clients: throughput against 1"
            run.report(what, together / alone, at_least=4)
        nbytes = scale.few * table.nbytes // table.rows
        run.report("One append and sync on this disk", _sync_time(stage.folder, nbytes), " µs")


def _sync_time(folder: Path, nbytes: int) -> float:
    """The median microseconds to append this many bytes to a file and sync it."""
    times = []
    with (folder / "syncs").open("wb", buffering=0) as file:
        for _ in range(100):
            start = time.monotonic()
            file.write(bytes(nbytes))
            os.fdatasync(file.fileno())
            times.append(time.monotonic() - start)
    return 1e6 * statistics.median(times)


def disk(run: Run) -> None:
    table = Dataset("table", run.scale.rows)
    run.result.about = (
        f"The files of a table of {table.rows:,} rows of 64 float32, while {_TURNOVERS} times as "
        "many rows are overwritten without pause."
    )
    with Stage(run.scratch, durable=True) as stage:
        writer, peak = stage.new_writer(), 0
        writer.call("load", table)
        writer.begin("overwrite", table, _TURNOVERS * table.rows)
        while not writer.is_done(0.005):
            peak = max(peak, stored_files.nbytes(stage.data_dir))
        writer.result()
    run.report("Peak disk use over the live data", peak / table.nbytes, at_most=3)


def restart(run: Run) -> None:
    table = Dataset("table", 10 * run.scale.rows)
    run.result.about = (
        f"From starting the process to the first answer, for a mutable table of {table.rows:,} "
        "rows of 64 float32, after SIGKILL. That leaves the files in the page cache."
    )
    with Stage(run.scratch, durable=True) as stage:
        writer = stage.new_writer()

        def crash(when: str) -> None:
            stage.kill_server(OURS)
            journal = stored_files.nbytes(stage.data_dir, ".journal") / table.nbytes
            start = time.monotonic()
            writer.call("connect", stage.server(OURS).address, stage.folder)
            answered = writer.call("first_answer", Task("read", (table,), run.scale.few))
            what = f"{when} (a journal of {journal:.0%} of the data)"
            run.report(what, answered - start, " s", at_most=10)

        writer.call("load", table)
        crash("Straight after loading")
        _lengthen_journal(stage, writer, table)
        crash("Late in a snapshot, under overwrites")


def _lengthen_journal(stage: Stage, writer: Worker, table: Dataset) -> None:
    """It is longest just before a snapshot ends, or when writes are made to wait for one."""
    data_dir, step = stage.data_dir, table.rows // 64
    stored_files.wait_for_snapshots(data_dir)
    old = stored_files.sizes(data_dir, ".array")
    for _ in range(_TURNOVERS * table.rows // step):
        writer.call("overwrite", table, step)
        arrays = stored_files.sizes(data_dir, ".array")
        if not stored_files.is_taking_snapshot(data_dir):
            old = arrays
        copied = sum(size for path, size in arrays.items() if path not in old)
        journal = stored_files.nbytes(data_dir, ".journal")
        if journal > table.nbytes / 2 and max(copied, journal) > 0.75 * table.nbytes:
            return
    raise RuntimeError("the journal never came near its largest")
