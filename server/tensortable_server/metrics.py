"""The metrics, read from the server's state at one instant. docs/monitoring.md lists them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from tensortable_core.errors import DataLossError, UnavailableError
from tensortable_core.wire.methods import PACKAGE
from tensortable_server.access.certificates import Certificates
from tensortable_server.access.keyring import Keyring
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.cluster.node import Node
from tensortable_server.cluster.placement import shards_at_risk
from tensortable_server.monitoring.calls import BOUNDS, CallCounts
from tensortable_server.resources.persistence import Persistence
from tensortable_server.resources.resource import Resource
from tensortable_server.transport.dispatcher import Dispatcher
from tensortable_server.transport.standard_services import Health
from tensortable_server.transport.tunnel import Tunnel

# Undamaged resources past this many get no series, which bounds a scrape's size.
MAX_NAMES = 1000


def _is_damaged(resource: Resource) -> bool:
    return isinstance(resource.unusable, DataLossError)


_OF_RESOURCE: list[tuple[str, str, Callable[[Resource], float]]] = [
    ("rows", "Keys, rows or entries.", lambda r: r.contents.size if r.contents else 0),
    ("bytes", "The bytes that hold it.", lambda r: r.contents.nbytes if r.contents else 0),
    ("keys_asked_total", "Keys that reads have asked for.", lambda r: r.hits + r.misses),
    ("keys_missed_total", "Keys that reads have not found.", lambda r: r.misses),
    ("miss_ratio", "Keys missed over keys asked.", lambda r: r.misses / (r.hits + r.misses or 1)),
    ("feed_resets_total", "Cursors that were answered with a reset.", lambda r: r.feed.resets),
    ("damaged", "1 if it is damaged.", _is_damaged),
]
_OF_FILES: list[tuple[str, str, Callable[[Persistence], float]]] = [
    ("journal_bytes", "The journal since its snapshot.", lambda p: p.files.journal_bytes),
    ("journal_records", "The writes that a restart replays.", lambda p: p.files.journal_records),
    ("retained_bytes", "Old journals kept for its feed.", lambda p: p.files.retained_bytes),
    ("snapshot_bytes", "The size of its snapshot.", lambda p: p.files.snapshot_bytes),
    ("snapshot_running", "1 during a snapshot.", lambda p: p.snapshot is not None),
    ("snapshot_failures_total", "Snapshots that failed.", lambda p: p.failed_snapshots),
]


@dataclass(frozen=True)
class Metrics:
    """The parts of a server that the metrics are read from."""

    calls: CallCounts
    catalog: Catalog
    dispatcher: Dispatcher
    tunnel: Tunnel
    health: Health
    keyring: Keyring | None
    certificates: Certificates | None
    node: Node | None

    def read(self) -> list[Metric]:
        """Returns every metric. Call it on the event loop, which owns what it reads."""
        parts = self._of_calls, self._of_server, self._of_access, self._of_cluster
        return [metric for part in (*parts, self._of_resources) for metric in part()]

    def _of_calls(self) -> list[Metric]:
        calls = _family("calls_total", "Calls that have ended.", "method")
        errors = _family("errors_total", "Calls that failed.", "method", "code", "reason")
        latency = HistogramMetricFamily(
            "tensortable_call_seconds", "Calls' time in the server.", labels=["method"]
        )
        bounds = [*map(str, BOUNDS), "+Inf"]
        for method, counts in self.calls.by_method().items():
            totals = list(accumulate(counts.buckets))
            calls.add_metric([method], totals[-1])
            latency.add_metric([method], list(zip(bounds, totals, strict=True)), counts.seconds)
            for (code, reason), count in counts.errors.items():
                errors.add_metric([method, code, reason], count)
        return [calls, errors, latency]

    def _of_server(self) -> Iterator[Metric]:
        catalog, budget = self.catalog, self.catalog.budget
        yield _gauge("serving", "0 while loading or draining.", self.health.is_serving)
        calls, followers = self.dispatcher.in_flight, self.dispatcher.followers
        yield _gauge("calls_in_flight", "Calls that are running.", calls - followers)
        yield _gauge("feed_readers", "Calls that read or wait for changes.", followers)
        yield _gauge("feed_memory_bytes", "Records kept in memory.", catalog.store.rings.nbytes)
        tunnels = _family("tunnels", "Clients' open streams.", "transport")
        for transport, count in self.tunnel.open.items():
            tunnels.add_metric([transport], count)
        yield tunnels
        yield _gauge("memory_limit_bytes", "The memory limit.", budget.limit)
        yield _gauge("memory_kept_limit_bytes", "What resources may hold of it.", budget.kept_limit)
        yield _gauge("memory_kept_bytes", "What resources hold.", budget.kept)
        in_transit = budget.in_transit + budget.forwarded
        yield _gauge("memory_in_transit_bytes", "What large calls hold.", in_transit)
        yield _gauge("resources", "Resources, named or private.", catalog.resource_count)
        yield _gauge("names", "Names in all containers.", catalog.name_count)
        view, own = self.node.view if self.node else None, catalog.leases
        yield _gauge("leases", "Live leases.", len(view.leases) if view else own.count)
        yield _gauge("pins", "Live pins.", len(view.pins) if view else own.pin_count)
        yield _gauge("storage_failed", "1 once the disk takes no writes.", catalog.store.has_failed)
        size, free = catalog.store.disk_space()
        if size:
            yield _gauge("disk_bytes", "What the data directory's file system can hold.", size)
            yield _gauge("disk_free_bytes", "What is free of that.", free)
        yield from ProcessCollector(registry=None).collect()

    def _of_access(self) -> Iterator[Metric]:
        if self.keyring is not None:
            with suppress(UnavailableError):
                self.keyring.refresh()
            yield _gauge("tokens", "Tokens in force.", len(self.keyring))
            yield _gauge("tokens_file_faults", "Lines that are ignored.", len(self.keyring.faults))
        if self.certificates:
            is_bad = not self.certificates.are_usable()
            yield _gauge("tls_files_bad", "1 while earlier TLS files stand in.", is_bad)

    def _of_cluster(self) -> Iterator[Metric]:
        if (node := self.node) is None:
            return
        view, is_usable = node.view, not node.etcd_catalog.problem
        moves = sum(len(record.moves) for record in view.resources.values())
        yield _gauge("cluster_catalog_usable", "0 while etcd is down or not ours.", is_usable)
        yield _gauge("cluster_catalog_version", "The latest change that it has seen.", view.version)
        yield _gauge("cluster_nodes", "Nodes in the catalog.", len(view.nodes))
        yield _gauge("cluster_nodes_up", "Nodes that are up.", len(view.up))
        yield _gauge("cluster_moves", "Replicas being moved or rebuilt.", moves)
        stuck = sum(m.target in m.failed_targets for r in view.resources.values() for m in r.moves)
        yield _gauge("cluster_moves_stuck", "Those that no node could fetch.", stuck)
        kept = {resource for _, resource in node.catalog.orphans()}
        yield _gauge("cluster_kept_shards", "Its shards that the catalog lacks.", len(kept))
        unreached, blocking = node.peer_monitor.unreached, node.confirmer.blocking_nodes()
        yield _gauge("cluster_peers_unreached", "Live nodes that it cannot call.", len(unreached))
        yield _gauge("cluster_nodes_blocking", "Nodes that keep names from moving.", len(blocking))
        yield _gauge("cluster_forwarding", "Calls being forwarded.", node.forwarding.in_flight)
        forwarded = _family("cluster_forwarded_total", "Calls that named no shard.", "method")
        for method, count in node.forwarding.ended.items():
            forwarded.add_metric([method.path.removeprefix(f"/{PACKAGE}.")], count)
        yield forwarded
        yield from self._of_replication(node)

    def _of_replication(self, node: Node) -> Iterator[Metric]:
        primaries = list(node.replication.primaries())
        lag = max((lag for each in primaries for lag in each.lag.values()), default=0)
        unwritable = sum(bool(each.write_problem) for each in primaries)
        short, leaderless = shards_at_risk(node.view)
        yield _gauge("cluster_primaries", "Shards with followers that it leads.", len(primaries))
        yield _gauge("cluster_primaries_unwritable", "Those that refuse writes.", unwritable)
        yield _gauge(
            "cluster_replica_lag_writes", "The most that one of their followers lacks.", lag
        )
        yield _gauge("cluster_shards_short", "Shards with too few whole replicas up.", short)
        yield _gauge("cluster_shards_down", "Shards with no whole replica up.", leaderless)
        failovers = _family("cluster_failovers_total", "Shards that it took from a silent primary.")
        failovers.add_metric([], node.replication.failovers)
        yield failovers

    def _of_resources(self) -> Iterator[Metric]:
        names = self.catalog.all_names()
        named = list(islice(names, MAX_NAMES))
        # Damage must raise its alert, wherever the name comes in the list.
        named += islice((each for each in names if _is_damaged(each[1])), MAX_NAMES)
        for suffix, meaning, of_resource in _OF_RESOURCE:
            family = _family(f"resource_{suffix}", meaning, "container", "name")
            for name, resource in named:
                family.add_metric([resource.container, name], of_resource(resource))
            yield family
        for suffix, meaning, of_files in _OF_FILES:
            family = _family(f"resource_{suffix}", meaning, "container", "name")
            for name, resource in named:
                if resource.persistence:
                    family.add_metric([resource.container, name], of_files(resource.persistence))
            yield family


def _family(name: str, meaning: str, *labels: str) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"tensortable_{name}", meaning, labels=labels)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"tensortable_{name}", meaning, value)
