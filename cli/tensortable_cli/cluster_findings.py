"""What is amiss in a cluster, and which of that needs a person."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensortable_cli.cluster_report import Report, ShardReport
from tensortable_cli.output import counted, shown
from tensortable_core.limits import format_bytes
from tensortable_core.proto.cluster_pb2 import Node

_NEARLY_FULL = 0.9
_MOST_LISTED = 5


@dataclass(frozen=True)
class Finding:
    """One thing that is amiss."""

    # A word for programs. docs/cluster-health.md lists them.
    kind: str
    what: str
    # What it costs, and what to do. None if the cluster sees to it, or it does no harm.
    why: str | None
    details: tuple[str, ...] = ()


def findings_in(report: Report, *, joins_shards: bool) -> Iterator[Finding]:
    """With `joins_shards`, the shards that are amiss in the same way share one finding."""
    up = {node.id for node in report.nodes if node.is_up}
    keeps = any(report.checkup_of(node).kept_shards for node in report.nodes)
    # These have findings of their own, which explain why no other node reaches them.
    lost = {it.id for it in report.nodes if not it.is_up or report.checkup_of(it).problem}
    alike: dict[Finding, list[ShardReport]] = {}
    for shard in report.shards:
        if finding := _of_shard(shard, up, lost, keeps):
            alike.setdefault(finding, []).append(shard)
    for finding, shards in alike.items():
        for some in [shards] if joins_shards else [[shard] for shard in shards]:
            yield replace(finding, what=f"{_listed(some)}: {finding.what}")
    for node in report.nodes:
        yield from _of_node(report, node, lost)
    if len(versions := {report.checkup_of(node).version for node in report.nodes} - {""}) > 1:
        yield Finding("versions", f"The nodes run {' and '.join(sorted(versions))}.", None)
    if report.blocking_nodes:
        yield Finding(
            "names_blocked",
            "Names cannot be deleted or replaced, as too many nodes went down at once. Start each "
            f"of {', '.join(report.blocking_nodes)} or, if it has stopped for good, drain it.",
            "Those nodes might still be serving the old names.",
        )
    if report.catalog_problem:
        yield Finding(
            "etcd",
            f"This may be out of date: {report.catalog_problem}",
            "Names and pins cannot change, and no node can start, until etcd is repaired.",
        )


def _listed(shards: list[ShardReport]) -> str:
    if len(shards) == 1:
        return str(shards[0])
    resources = list({shard.uid: shard.resource for shard in shards}.values())
    more = len(resources) - _MOST_LISTED
    names = ", ".join(resources[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
    return f"{counted(len(shards), 'shard')} ({names})"


def _of_shard(
    shard: ShardReport, up: set[str], lost: set[str], keeps_shards: bool
) -> Finding | None:
    """The finding without the shard's name, so that those of like shards are equal."""
    why: str | None
    if shard.state == "damaged" and keeps_shards:
        kind, why = "damage", "Calls that need it fail. Look for its rows with `cluster kept`."
    elif shard.state == "damaged":
        kind, why = "damage", "Calls that need it fail. Restore the resource with --replace."
    elif shard.state == "down":
        kind, why = "shard_down", f"Calls that need it fail. {_remedy_for_down(shard, up)}"
    elif shard.state == "read-only":
        kind, why = "read_only", "Too few replicas are in sync for a write. Start or add a node."
    elif shard.damage:
        kind, why = "damage", "A sound replica replaces it, but the node's disk may be failing."
    elif shard.stuck:
        kind, why = "move_stuck", "Every node that could take it has failed. Repair the cause."
    elif shard.state == "degraded":
        kind, why = (
            "short_of_replicas",
            "It has fewer replicas than it should. Start or add a node.",
        )
        why = None if shard.moving_to or _is_catching_up(shard, up) else why
    elif shard.moving_to:
        kind, why = "moving", None
    else:
        return None
    moving = f", moving to {', '.join(shard.moving_to)}" if shard.moving_to else ""
    details = replace(shard, problems=_unexplained(shard, lost)).details
    return Finding(kind, f"{shard.state}{moving}", why, details)


def _unexplained(shard: ShardReport, lost: set[str]) -> list[str]:
    """The primary's problems, but for those that only say that it cannot reach these nodes."""
    behind = set(shard.nodes) - set(shard.in_sync)
    if shard.state == "read-only" and behind and behind <= lost:
        return []
    return [problem for problem in shard.problems if not problem.startswith(tuple(lost))]


def _remedy_for_down(shard: ShardReport, up: set[str]) -> str:
    if shard.is_waiting:
        return "Start any node that it waits for, or else use `cluster accept-loss`."
    down = [node for node in shard.in_sync if node not in up]
    if not down:
        return "Its primary is up, and gives the cause."
    remedy = f"Start {' or '.join(down)}."
    sound = up.intersection(shard.nodes) - shard.damage.keys()
    if sound and sound.isdisjoint(shard.in_sync):
        remedy += " If that cannot be done, use `cluster accept-loss`."
    return remedy


def _is_catching_up(shard: ShardReport, up: set[str]) -> bool:
    """Whether all its nodes are up, and one is behind for no cause that its primary knows."""
    return up >= set(shard.nodes) > set(shard.in_sync) and not shard.problems


def _of_node(report: Report, node: Node, lost: set[str]) -> Iterator[Finding]:
    checkup, held = report.checkup_of(node), len(report.shards_on(node))
    if not node.is_up and (held or not node.is_draining):
        is_replaced = any(it.is_up and it.address == node.address for it in report.nodes)
        yield Finding(
            "node_down",
            f"{node.id} at {shown(node.address)} is down, with {counted(held, 'shard')}",
            f"A new node has its address. Remove it with `cluster drain {node.id}`."
            if is_replaced
            else "Start it or, if it has stopped for good, drain it.",
        )
    if checkup.problem:
        yield Finding(
            "node_silent",
            f"{node.id} is up, but its shards were not checked: {checkup.problem}",
            "It may have just stopped. If it runs, check its advertised address and its load.",
        )
    for peer in sorted(checkup.unreached_peers.keys() - lost):
        yield Finding(
            "link_down",
            f"{node.id} cannot call {peer}: {checkup.unreached_peers[peer]}",
            "Replicas need that link. Check the network, the peer token and the certificates.",
        )
    if checkup.kept_shards:
        yield Finding(
            "kept_shards",
            f"{node.id} keeps {counted(checkup.kept_shards, 'shard')} that the catalog does not "
            "place there; see `tensortable cluster kept`",
            "They take room until you discard them. Recover what you need first.",
        )
    if checkup.storage_failed:
        yield Finding(
            "storage_failed",
            f"{node.id} takes no writes, as its disk has failed one",
            "Repair the disk, and restart the node.",
        )
    rooms = {
        "memory": (checkup.memory_bytes, checkup.memory_limit_bytes),
        "disk": (checkup.disk_bytes - checkup.disk_free_bytes, checkup.disk_bytes),
    }
    for what, (used, size) in rooms.items():
        if size and used >= _NEARLY_FULL * size:
            yield Finding(
                f"{what}_full",
                f"{node.id} uses {format_bytes(used)} of its {format_bytes(size)} of {what}",
                "It refuses writes once that is full. Delete resources, or give it more.",
            )
