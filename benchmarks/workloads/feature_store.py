"""How fast Feast is on TensorTable, beside Feast's Redis store on Valkey."""

from importlib.util import find_spec

from benchmarks.results import Timing
from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Run, seeds
from benchmarks.stage import Stage
from benchmarks.worker import Worker

_FACTORIES = {OURS: "feature_store:OnTensorTable", "valkey": "feature_store:OnValkey"}
_ENTITIES = 500
_FEATURES = 16
_CALLS_PER_ROUND = 3


def feast(run: Run) -> None:
    rows = run.scale.rows // 50
    run.result.about = (
        f"Feast's own calls, on one view of {_FEATURES} features that are floats, integers and "
        "strings. `materialize` reads Parquet into an empty store, with Feast's local engine. Both "
        "servers are in memory."
    )
    materialize = f"materialize, {rows:,} rows"
    get = f"get_online_features, {_ENTITIES} entities"
    medians: dict[str, dict[str, float]] = {materialize: {}, get: {}}
    if not find_spec("feast"):
        run.result.absent["Feast"] = "missing feast"
    else:
        # A stage of its own, as Feast's teardown scans all of Valkey's keys.
        with Stage(run.scratch) as stage:
            names = run.present(*_FACTORIES)
            workers = {name: stage.new_clients(name, 1, _FACTORIES[name])[0] for name in names}
            for worker in workers.values():
                worker.call("write", rows, _FEATURES)
            medians[materialize] = _race(
                run, materialize, workers, run.scale.repeats, "materialize"
            )
            call = ("get", _ENTITIES, _CALLS_PER_ROUND)
            medians[get] = _race(run, get, workers, run.scale.rounds, *call)
    run.report_speed(get, medians[get], "valkey", 1.5)
    run.report_speed(materialize, medians[materialize], "valkey", 2)


def _race(
    run: Run, case: str, workers: dict[str, Worker], rounds: int, method: str, *arguments: int
) -> dict[str, float]:
    """Each contender's p50. Round 0 warms up, and the order changes from round to round."""
    times: dict[str, list[float]] = {name: [] for name in workers}
    for number in range(rounds + 1):
        seed = next(seeds)
        for name in sorted(workers, reverse=bool(number % 2)):
            measured = workers[name].call(method, seed, *arguments)
            times[name] += measured if number else []
    timings = {name: Timing.of(case, CONTENDERS[name].label, times[name]) for name in workers}
    run.result.timings += timings.values()
    return {name: timing.p50 for name, timing in timings.items()}
