"""What metrics, tokens, TLS and tracing each add to a find, beside a plain set-up."""

import math
import random
import re
import statistics
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

from benchmarks.datasets import Dataset
from benchmarks.results import Timing
from benchmarks.run import Run, rotated, seeds
from benchmarks.stage import DIRECT_OVER_TCP, Stage
from benchmarks.tasks import Task
from benchmarks.worker import Worker

_PLAIN, _CONTROL, _METRICS, _TOKENS, _TLS = "Plain", "Control", "Metrics", "Tokens", "TLS"
# The first has OpenTelemetry's API imported, and no provider.
_NO_TRACER, _TRACER = "OpenTelemetry, no tracer", "OpenTelemetry, tracer"
_LIBRARIES = {
    _METRICS: "prometheus_client",
    _TLS: "trustme",
    _NO_TRACER: "opentelemetry",
    _TRACER: "opentelemetry.sdk",
}
_TENSORTABLE = (sys.executable, "-m", "tensortable_cli")
_TARGET_PERCENT = 3
# Prometheus's default is 60.
_SCRAPE_EVERY_SECONDS = 15
# A process can be a few percent fast or slow for life, by the luck of its memory's layout. More
# rounds do not average that out, so each repeat starts all of its processes afresh.
_STARTS_PER_REPEAT = 3
# More rounds than other workloads have, and shorter, so that a pair of them is close in time.
_ROUNDS_FACTOR = 2
_ROUND_SHARE = 0.25


@dataclass(frozen=True)
class _Entrant:
    client: Worker
    metrics_address: str | None


def overhead(run: Run) -> None:
    scale = run.scale
    task = Task("read", (Dataset("table", scale.rows_of_each_feature),), scale.usual)
    starts = _STARTS_PER_REPEAT * scale.repeats
    run.result.about = (
        f"Find in {task.dataset.rows:,} rows of 64 float32, in set-ups that differ in one setting. "
        "The tracer records every span and exports none. "
        "The control is a second plain server. A cost is the median over interleaved rounds "
        f"against the plain server, and then the mean of that over {starts} fresh sets of "
        "processes. Its margin is twice the standard error between the sets."
    )
    for label, library in _LIBRARIES.items():
        if not (find_spec(library.partition(".")[0]) and find_spec(library)):
            run.result.absent[label] = f"missing {library}"
    labels = [_PLAIN, _CONTROL, _METRICS, _TOKENS, _TLS, _NO_TRACER, _TRACER]
    labels = [label for label in labels if label not in run.result.absent]
    times: dict[str, list[float]] = {label: [] for label in labels}
    costs: dict[str, list[float]] = {label: [] for label in labels[1:]}
    scrapes: list[float] = []
    for number in range(starts):
        with Stage(run.scratch) as stage:
            entrants = {label: _enter(stage, label, task) for label in rotated(labels, number)}
            rounds = _race(run, entrants, task)
            if _METRICS in entrants:
                scrapes.append(_scrape_seconds(entrants[_METRICS]))
        for label in labels:
            times[label] += [seconds for each in rounds[label] for seconds in each]
        for label, percents in costs.items():
            percents.append(cost_in_percent(rounds[label], rounds[_PLAIN]))

    case = f"{scale.usual:,} keys"
    run.result.timings = [Timing.of(case, *each) for each in times.items()]
    for label, percents in costs.items():
        target = _TARGET_PERCENT if label in (_METRICS, _NO_TRACER) else None
        run.report(f"{label}: added time", statistics.mean(percents), "%", at_most=target)
        margin = 2 * statistics.stdev(percents) / math.sqrt(starts)
        run.report(f"{label}: margin", margin, "%", at_most=target)
    if scrapes:
        share = 100 * statistics.median(scrapes) / _SCRAPE_EVERY_SECONDS
        run.report(f"A scrape every {_SCRAPE_EVERY_SECONDS} s: share of the time", share, "%")


def cost_in_percent(rounds: list[list[float]], plain_rounds: list[list[float]]) -> float:
    """Round by round, so that the machine's slow spells cancel out."""
    pairs = zip(rounds, plain_rounds, strict=True)
    ratios = [statistics.median(ours) / statistics.median(plain) for ours, plain in pairs]
    return 100 * (statistics.median(ratios) - 1)


def _race(run: Run, entrants: dict[str, _Entrant], task: Task) -> dict[str, list[list[float]]]:
    rounds: dict[str, list[list[float]]] = {label: [] for label in entrants}
    seconds = _ROUND_SHARE * run.scale.round_seconds
    for _ in range(_ROUNDS_FACTOR * run.scale.rounds + 1):
        seed = next(seeds)
        # Shuffled, as with a rotation each would always follow the same other.
        for label in random.Random(seed).sample(list(entrants), len(entrants)):
            rounds[label].append(entrants[label].client.call("round", task, seed, seconds, 2))
    # The first warms up.
    return {label: each[1:] for label, each in rounds.items()}


def _enter(stage: Stage, label: str, task: Task) -> _Entrant:
    flags, token, ca = [], None, None
    if label == _METRICS:
        flags = ["--metrics-listen", "127.0.0.1:0"]
    elif label == _TOKENS:
        flags = ["--tokens", str(stage.folder / "tokens")]
        making = [*_TENSORTABLE, "token", "--grant", "default=write", *flags]
        token = subprocess.run(making, capture_output=True, text=True, check=True).stdout
    elif label == _TLS:
        ca = _issue(pem := stage.folder / "server.pem")
        flags = ["--tls-cert", str(pem), "--tls-key", str(pem)]
    client = stage.start_worker(label, "secured:SecuredClient", tuned=True)
    command = [*_TENSORTABLE, "serve", "--in-memory", "--listen", "127.0.0.1:0", *flags]
    command += DIRECT_OVER_TCP
    process, ready = stage.start(command, r"listening on (\S+)\n", tuned=True)
    if label in (_NO_TRACER, _TRACER):
        client.call("use_opentelemetry", label == _TRACER)
    client.call("connect_with", ready[1], token, ca)
    client.call("load", task.dataset)
    client.call("prepare", task)
    metrics = re.search(r"http://(\S+)/metrics", process.output())
    return _Entrant(client, metrics[1] if metrics else None)


def _issue(path: Path) -> bytes:
    """Writes a key and its certificate, and gives the CA's."""
    import trustme

    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(str(path))
    return bytes(authority.cert_pem.bytes())


def _scrape_seconds(entrant: _Entrant) -> float:
    """It also shows that the finds were counted, or their counting was not what was measured."""
    start = time.monotonic()
    with closing(HTTPConnection(str(entrant.metrics_address), timeout=30)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    seconds = time.monotonic() - start
    if not re.search(r'calls_total\{method="Tables/\w*Find"\} [1-9]', text):
        raise RuntimeError("the server with metrics counted no find")
    return seconds
