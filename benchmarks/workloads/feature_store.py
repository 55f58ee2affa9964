"""How fast Feast is on TensorTable, beside Feast's Redis store on Valkey."""

from importlib.util import find_spec

from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Run
from benchmarks.stage import Stage

_OURS, _VALKEY = CONTENDERS[OURS].label, CONTENDERS["valkey"].label
_LOCAL_ENGINE = f"{_OURS}, Feast's local engine"
# Each entry's server, and its class.
_ENTRIES = {
    _OURS: (OURS, "WithOurEngine"),
    _LOCAL_ENGINE: (OURS, "OnTensorTable"),
    _VALKEY: ("valkey", "OnValkey"),
}
_ENTITIES = 500
_FEATURES = 16
_CALLS_PER_ROUND = 3


def feast(run: Run) -> None:
    rows = run.scale.rows // 100
    run.result.about = (
        f"Feast's own calls, on one view of {_FEATURES} features that are floats, integers and "
        "strings. `materialize` reads Parquet into an empty store. Valkey is under Feast's local "
        "engine, and TensorTable is under its own and under that one. Both servers are in memory."
    )
    writing = f"materialize, {rows:,} rows"
    reading = f"get_online_features, {_ENTITIES} entities"
    written: dict[str, float] = {}
    read: dict[str, float] = {}
    if not find_spec("feast"):
        run.result.absent["Feast"] = "missing feast"
    else:
        # A stage of its own, as Feast's teardown scans all of Valkey's keys.
        with Stage(run.scratch) as stage:
            workers = {
                label: stage.new_clients(server, 1, f"feature_store:{name}")[0]
                for label, (server, name) in _ENTRIES.items()
                if run.present(server)
            }
            for worker in workers.values():
                worker.call("write", rows, _FEATURES)
            written = run.race_workers(writing, workers, run.scale.repeats, "materialize")
            del workers[_LOCAL_ENGINE]
            read = run.race_workers(
                reading, workers, run.scale.rounds, "get", _ENTITIES, _CALLS_PER_ROUND
            )
    for case, medians, label, target in (
        (reading, read, _OURS, 1.5),
        (writing, written, _OURS, 2),
        (writing, written, _LOCAL_ENGINE, 2),
    ):
        ratio = medians[_VALKEY] / medians[label] if _VALKEY in medians else None
        run.report(f"{case}: speed of {label} against {_VALKEY}", ratio, at_least=target)
