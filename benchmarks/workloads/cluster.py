"""What shards cost. On one machine more nodes cannot be faster, so this counts processor time."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from benchmarks.cluster_stage import ClusterStage, lacking
from benchmarks.datasets import Dataset
from benchmarks.results import Timing
from benchmarks.roster import OURS
from benchmarks.run import Run, rotated, seeds
from benchmarks.tasks import Task
from benchmarks.worker import Worker

_LONE = "Lone server"
# The number of nodes, and whether they store their rows.
SETUPS = {
    _LONE: (None, False),
    "1 node": (1, False),
    "2 nodes": (2, False),
    "4 nodes": (4, False),
    "4 nodes, durable": (4, True),
}
_MOST_IMBALANCE_PERCENT = 5


@dataclass
class _Costs:
    times: list[float] = field(default_factory=list)
    calls: int = 0
    client_seconds: float = 0
    node_seconds: float = 0

    @property
    def seconds_a_call(self) -> float:
        return (self.client_seconds + self.node_seconds) / self.calls


def cluster(run: Run) -> None:
    table = Dataset("sharded", run.scale.rows)
    run.result.about = (
        f"One client, and a table of {table.rows:,} rows of 64 float32 with a shard on each node. "
        "A plain Find is the unary call of stock stubs, which one node forwards to the shards. "
        "A step is a Find and then an Adagrad step. CPU time is user and system time over all "
        "threads, and the nodes' is their sum. Metrics are on and TLS is off. All share the "
        "processors, so the times of calls say little about nodes on machines of their own."
    )
    if missing := lacking():
        run.result.absent["The cluster"] = f"missing {', '.join(missing)}"
        return
    with ExitStack() as stack:
        stages = {
            label: stack.enter_context(ClusterStage(run.scratch, nodes, durable=is_durable))
            for label, (nodes, is_durable) in SETUPS.items()
        }
        readers = _clients(stages, "cluster:ClusterReader")
        for label, stage in stages.items():
            _load(run, label, stage, readers[label], table)
        plain = _clients(stages, "cluster:PlainReader")
        # The finds come first, as they expect the rows that were loaded.
        trainers = _clients(stages, "cluster:ClusterTrainer")
        for action, clients in (("Find", readers), ("Plain Find", plain), ("Step", trainers)):
            for count in (run.scale.few, run.scale.usual):
                costs = _measure(run, stages, clients, Task("read", (table,), count))
                _report(run, f"{action}, {count:,} keys", count, costs)
        widest = max(stages, key=lambda label: stages[label].shards)
        for kind in ("sequential", "strided"):
            awkward = Dataset(kind, table.rows, kind, width=1)
            _load(run, widest, stages[widest], readers[widest], awkward)


def _clients(stages: dict[str, ClusterStage], factory: str) -> dict[str, Worker]:
    return {label: stage.new_clients(OURS, 1, factory)[0] for label, stage in stages.items()}


def _load(run: Run, label: str, stage: ClusterStage, client: Worker, dataset: Dataset) -> None:
    """Reports the balance too, from what the nodes say that they hold."""
    before = stage.rows_of_each_node()
    client.call("load_in_shards", dataset, stage.shards)
    stage.settle()
    rows = np.subtract(stage.rows_of_each_node(), before)
    if rows.sum() != dataset.rows:
        raise RuntimeError(f"{label}: {dataset.rows:,} rows were loaded, and {rows} are held")
    if stage.shards > 1:
        what = f"{dataset.kind.capitalize()} keys, {label}: the furthest node from an even share"
        imbalance = 100 * float(np.abs(rows / rows.mean() - 1).max())
        run.report(what, imbalance, "%", at_most=_MOST_IMBALANCE_PERCENT)


def _measure(
    run: Run, stages: dict[str, ClusterStage], clients: dict[str, Worker], task: Task
) -> dict[str, _Costs]:
    labels = list(stages)
    costs = {label: _Costs() for label in labels}
    for client in clients.values():
        client.call("prepare", task)
    # As in Run.race, round 0 warms up, and the order rotates.
    for number in range(run.scale.rounds + 1):
        seed = next(seeds)
        for label in rotated(labels, number):
            stage, total = stages[label], costs[label] if number else _Costs()
            before = stage.cpu_seconds()
            times, calls, seconds = clients[label].call(
                "metered_round", task, seed, run.scale.round_seconds
            )
            stage.settle()
            total.node_seconds += stage.cpu_seconds() - before
            total.client_seconds += seconds
            total.calls += calls
            total.times += times
    return costs


def _report(run: Run, case: str, keys: int, costs: dict[str, _Costs]) -> None:
    for label, each in costs.items():
        run.result.timings.append(Timing.of(case, label, each.times))
        for whose, seconds in (("client", each.client_seconds), ("nodes", each.node_seconds)):
            microseconds = 1e6 * seconds / (each.calls * keys)
            run.report(f"{case}, {label}: CPU of the {whose}", microseconds, " µs a key")
    four, one, lone = (costs[label].seconds_a_call for label in ("4 nodes", "1 node", _LONE))
    run.report(f"{case}: all the CPU with 1 node over a lone server's", one / lone)
    target = 2 if case.startswith("Find") else None
    run.report(
        f"{case}: all the CPU with 4 nodes over a lone server's", four / lone, at_most=target
    )
    run.report(
        f"{case}: fan-out, the CPU for each further node", 1e6 * (four - one) / 3, " µs a call"
    )
