"""What a lost primary costs a writer, and what three replicas cost meanwhile."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from benchmarks.cluster_stage import ClusterStage, lacking
from benchmarks.datasets import Dataset
from benchmarks.processes import Process, free_port
from benchmarks.results import Timing
from benchmarks.roster import OURS, valkey_program
from benchmarks.run import Run
from benchmarks.stage import Stage
from benchmarks.tasks import Task
from benchmarks.worker import Worker
from benchmarks.workloads.cluster import clients_of, measure

_NODES = 3
_ONE, _THREE = "1 replica", "3 replicas"
_VALKEY_SETTINGS = {
    "Valkey Cluster, defaults": [],
    "Valkey Cluster, appendfsync always and a node timeout of 2 s": [
        *("--appendonly", "yes", "--appendfsync", "always", "--cluster-node-timeout", "2000")
    ],
}
_SECONDS_BEFORE_THE_KILL = 2.0


class _Outcome(NamedTuple):
    stall: float
    acknowledged: int
    lost: int


def failover(run: Run) -> None:
    rows = run.scale.rows // 10
    run.result.about = (
        "Three shards with three copies each: on three durable nodes with default flags, or on "
        f"nine Valkey servers. One client writes {run.scale.few} new rows of 64 float32 at a time, "
        "over all the shards, and a primary gets SIGKILL. The stall is the longest write. Every "
        "acknowledged write is then read back. On loopback, Valkey's replicas hardly lag, and a "
        "killed process loses nothing that it has sent, so this is its best case for lost writes. "
        f"The costs are for a table of {rows:,} rows with Adagrad, in CPU time of the client and "
        "all the nodes. An Insert's includes the nodes' part in reading it back, and a step is a "
        "Find and then an Adagrad step. All the nodes sync to one disk."
    )
    if missing := lacking():
        run.result.absent["The cluster"] = f"missing {', '.join(missing)}"
        return
    kills = min(run.scale.repeats, 2)
    _report_kills(run, "TensorTable", partial(_kill_ours, run), kills, is_ours=True)
    for label, flags in _VALKEY_SETTINGS.items() if run.present("valkey") else ():
        # With the default timeout, each kill takes about 20 seconds.
        kill = partial(_kill_valkey, run, flags)
        _report_kills(run, label, kill, kills if flags else 1, is_ours=False)
    _report_costs(run, Dataset("replicated", rows))


def _report_kills(
    run: Run, label: str, kill: Callable[[], _Outcome], count: int, *, is_ours: bool
) -> None:
    stalls, acknowledged, lost = zip(*(kill() for _ in range(count)), strict=True)
    run.report(
        f"{label}: the longest stall, in {count} kill{'s' * (count > 1)}",
        max(stalls),
        " s",
        at_most=5 if is_ours else None,
    )
    what = f"{label}: writes lost, of {sum(acknowledged):,} acknowledged"
    run.report(what, sum(lost), "", at_most=0 if is_ours else None)


def _kill_ours(run: Run) -> _Outcome:
    with ClusterStage(run.scratch, _NODES, durable=True, replicas=3) as stage:
        [writer] = stage.new_clients(OURS, 1, "failover:TensorTableWriter")
        return _write_through_a_kill(run, writer, stage.server(OURS).process)


def _kill_valkey(run: Run, flags: list[str]) -> _Outcome:
    with Stage(run.scratch) as stage:
        servers, ports = zip(*(_start_valkey(stage, flags) for _ in range(3 * _NODES)), strict=True)
        writer = stage.start_worker("Valkey", "valkey_cluster:ValkeyClusterWriter", tuned=True)
        writer.call("form", ports)
        return _write_through_a_kill(run, writer, servers[0])


def _start_valkey(stage: Stage, flags: list[str]) -> tuple[Process, tuple[int, int]]:
    port = bus_port = free_port()
    while bus_port == port:
        bus_port = free_port()
    (folder := stage.folder / str(port)).mkdir()
    command = [str(valkey_program()), "--bind", "127.0.0.1", "--port", str(port), *flags]
    command += ["--dir", str(folder), "--cluster-enabled", "yes", "--cluster-port", str(bus_port)]
    # This only shortens the set-up.
    command += ["--repl-diskless-sync-delay", "0"]
    return stage.start(command, "Ready to accept connections", tuned=True)[0], (port, bus_port)


def _write_through_a_kill(run: Run, writer: Worker, primary: Process) -> _Outcome:
    end = time.monotonic() + _SECONDS_BEFORE_THE_KILL + 1
    writer.begin("write_until", end, run.scale.few)
    time.sleep(_SECONDS_BEFORE_THE_KILL)
    primary.kill()
    if time.monotonic() > end:
        raise RuntimeError("the kill came after the last write")
    return _Outcome(writer.result(), *writer.call("count_writes"))


def _report_costs(run: Run, table: Dataset) -> None:
    with ExitStack() as stack:
        stages = {
            label: stack.enter_context(ClusterStage(run.scratch, _NODES, durable=True, replicas=n))
            for label, n in ((_ONE, 1), (_THREE, 3))
        }
        readers = clients_of(stages, "cluster:ClusterReader")
        for label, reader in readers.items():
            reader.call("load_in_shards", table, _NODES)
            stages[label].settle()
        trainers = clients_of(stages, "cluster:ClusterTrainer")
        # The steps come last, as the others expect the rows that were loaded.
        for action, clients in (("Find", readers), ("Insert", readers), ("Step", trainers)):
            for count in (run.scale.few, run.scale.usual):
                case = f"{action}, {count:,} keys"
                task = Task("insert" if action == "Insert" else "read", (table,), count)
                costs = measure(run, stages, clients, task)
                run.result.timings += [Timing.of(case, it, costs[it].times) for it in costs]
                run.report(
                    f"{case}: all the CPU with 3 replicas over that with 1",
                    costs[_THREE].seconds_a_call / costs[_ONE].seconds_a_call,
                    at_most=1.05 if action == "Find" else None,
                )
