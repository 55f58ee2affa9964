"""How fast examples/service is over HTTP, beside the same service on Valkey."""

import sys
from importlib.util import find_spec

from benchmarks.roster import CONTENDERS, OURS
from benchmarks.run import Run
from benchmarks.stage import Stage
from benchmarks.worker import Worker

_OURS, _VALKEY, _NO_STORE = CONTENDERS[OURS].label, CONTENDERS["valkey"].label, "No store"
_MIRROR = f"{_OURS} mirror (in the service's process)"
_PEERS = "benchmarks.contenders.service_peers"
_VALKEY_APPS = {
    f"{_VALKEY} (a sum for each sentence)": f"{_PEERS}:in_turn",
    f"{_VALKEY} (distinct rows, one product)": f"{_PEERS}:one_product",
}
# The speed to reach, by the number of sentences in a request.
_TARGETS = {1: 1, 32: 3}


def service(run: Run) -> None:
    run.result.about = (
        "examples/service under uvicorn, on a model of MiniLM's shape: sentences of 8 to 20 words "
        "in, and their mean vectors out as bytes. Every entry has the same FastAPI route and "
        "tokenising. Valkey has each word's row in one hash, and its faster form counts. The "
        "mirrored service holds a copy of the model, and makes no call. With no store, the answer "
        "is zeros, which gives the limit for any store."
    )
    if lacking := [name for name in ("fastapi", "uvicorn") if not find_spec(name)]:
        run.result.absent["The service"] = f"missing {', '.join(lacking)}"
        return
    with Stage(run.scratch) as stage:
        callers = _start_services(stage, has_valkey=bool(run.present("valkey")))
        for count, target in _TARGETS.items():
            case = f"{count} sentence{'s' * (count > 1)}"
            medians = run.race_workers(
                case, callers, run.scale.rounds, "round", count, run.scale.round_seconds
            )
            valkey = min((medians[each] for each in _VALKEY_APPS if each in medians), default=None)
            for label, least in ((_OURS, target), (_MIRROR, None), (_NO_STORE, None)):
                ratio = valkey and valkey / medians[label]
                run.report(f"{case}: speed of {label} against {_VALKEY}", ratio, at_least=least)


def _start_services(stage: Stage, *, has_valkey: bool) -> dict[str, Worker]:
    """A caller of each, by its label."""
    loader, address = _new_caller(stage, "the loader"), stage.server(OURS).address
    loader.call("load_ours", address)
    apps = {_OURS: "app:app", _MIRROR: "mirrored:app"}
    variables = [f"TENSORTABLE_ADDRESS={address}", f"TENSORTABLE_CACHE_DIR={stage.folder}/mirrors"]
    if has_valkey:
        address = stage.server("valkey").address
        loader.call("load_valkey", address)
        apps |= _VALKEY_APPS | {_NO_STORE: f"{_PEERS}:no_store"}
        variables.append(f"VALKEY_ADDRESS={address}")
    callers = {}
    for label, app in apps.items():
        # BLAS's spinning threads would take the cores from the other processes.
        command = ["env", *variables, "OPENBLAS_NUM_THREADS=1", sys.executable, "-m", "uvicorn"]
        command += [app, "--app-dir", "examples/service", "--host", "127.0.0.1", "--port", "0"]
        command += ["--no-access-log", "--timeout-keep-alive", "3600"]
        _, ready = stage.start(command, r"running on http://127\.0\.0\.1:(\d+) ", tuned=True)
        callers[label] = _new_caller(stage, label)
        callers[label].call("connect", int(ready[1]), label != _NO_STORE)
    return callers


def _new_caller(stage: Stage, label: str) -> Worker:
    return stage.start_worker(label, "service_caller:ServiceCaller", tuned=True)
