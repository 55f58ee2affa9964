"""Reads of many matrices from a TensorMap, as a job's cache."""

from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Run
from benchmarks.stage import Stage

_OURS, _VALKEY = CONTENDERS[OURS].label, CONTENDERS["valkey"].label
_ENTRIES, _COUNT, _CALLS_PER_ROUND = 4096, 256, 20
# The numbers of rows that a matrix may have, and its width.
_CASES = {
    "8 by 16": (range(8, 9), 16),
    "16 by 64": (range(16, 17), 64),
    "1 to 32 by 64": (range(1, 33), 64),
}


def maps(run: Run) -> None:
    run.result.about = (
        f"`lookup_many` of {_COUNT} among {_ENTRIES:,} float32 matrices, by random text keys, into "
        "a list of arrays. Valkey answers one `MGET`, and its arrays are read-only."
    )
    entries = {_OURS: (OURS, "maps:Map")}
    if run.present("valkey"):
        entries[_VALKEY] = ("valkey", "valkey_matrices:Matrices")
    with Stage(run.scratch) as stage:
        workers = {label: stage.new_clients(it[0], 1, it[1])[0] for label, it in entries.items()}
        for shape, (rows, width) in _CASES.items():
            for worker in workers.values():
                worker.call("load", _ENTRIES, rows, width)
            case, arguments = f"{_COUNT} matrices of {shape}", (_COUNT, _CALLS_PER_ROUND)
            medians = run.race_workers(case, workers, run.scale.rounds, "round", *arguments)
            ratio = medians[_OURS] / medians[_VALKEY] if _VALKEY in medians else None
            run.report(f"{case}: time of {_OURS} against {_VALKEY}", ratio, at_most=2)
