"""Reads of a feature table with mixed columns, and its size."""

from importlib.util import find_spec

from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Run
from benchmarks.stage import Stage
from benchmarks.worker import Worker
from tensortable_core.kernels.index import Index

_OURS, _VALKEY = CONTENDERS[OURS].label, CONTENDERS["valkey"].label
_AS_ARROW = f"{_OURS}, as Arrow"
_CALLS_PER_ROUND = 5


def columns(run: Run) -> None:
    rows, count = run.scale.rows_of_each_feature, run.scale.usual
    run.result.about = (
        f"`find_arrow` in {rows:,} rows, by random int64 keys. The 20 mixed columns are floats, "
        "integers, bools, timestamps, 3 of short strings and 1 of ragged lists, and half have "
        "nulls. Each answer becomes a DataFrame, except in the entry that names Arrow."
    )
    if absent := [name for name in ("pandas", "pyarrow") if not find_spec(name)]:
        run.result.absent["Feature tables"] = f"missing {', '.join(absent)}"
        return
    with Stage(run.scratch) as stage:

        def race(case: str, entries: dict[str, tuple[str, str]]) -> dict[str, float]:
            workers = {label: _loaded(stage, *each, rows) for label, each in entries.items()}
            arguments = (count, _CALLS_PER_ROUND)
            return run.race_workers(case, workers, run.scale.rounds, "round", *arguments)

        entries = {_OURS: (OURS, "columns:AsFrame"), _AS_ARROW: (OURS, "columns:AsArrow")}
        if run.present("valkey"):
            entries[_VALKEY] = ("valkey", "valkey_hashes:Hashes")
        case = f"{count:,} keys, 20 mixed columns"
        medians = race(case, entries)
        for label in (_OURS, _AS_ARROW):
            ratio = medians[_VALKEY] / medians[label] if _VALKEY in medians else None
            run.report(f"{case}: speed of {label} against {_VALKEY}", ratio, at_least=10)
        some, few = "3 fields of 100", "A table of 3"
        entries = {some: (OURS, "columns:SomeOfMany"), few: (OURS, "columns:AllOfFew")}
        medians = race(f"{count:,} keys, floats with nulls", entries)
        run.report(f"{some}: time against a table of 3", medians[some] / medians[few], at_most=1.25)
    _sizes(run, rows)


def _loaded(stage: Stage, server: str, factory: str, rows: int) -> Worker:
    [worker] = stage.new_clients(server, 1, factory)
    worker.call("load", rows)
    return worker


def _sizes(run: Run, rows: int) -> None:
    for what, factory, target in (
        ("20 mixed columns", "columns:AsArrow", 1.5),
        ("their strings and lists alone", "columns:OnlyVariable", None),
    ):
        with Stage(run.scratch, durable=True) as stage:
            [worker] = stage.new_clients(OURS, 1, factory)
            worker.call("load", rows, False)
            files = (stage.data_dir / "resources").glob("*/*")
            stored = sum(file.stat().st_size for file in files) - Index.bytes_for(rows)
            ratio = stored / worker.call("arrow_bytes")
            run.report(
                f"Stored size of {what}, less the index, against Arrow's", ratio, at_most=target
            )
