"""`tensortable cluster`."""

import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

import tensortable as tt
from tensortable import admin
from tensortable_cli.cluster_findings import findings_in
from tensortable_cli.cluster_report import Report, ShardReport
from tensortable_cli.commands.kept import discard, kept, recover
from tensortable_cli.connection import AsJson, Name, Remote, RemoteContainer
from tensortable_cli.options import with_option_groups
from tensortable_cli.output import (
    counted,
    print_error,
    print_json,
    print_line,
    print_note,
    print_table,
    shown,
)
from tensortable_core.errors import Reason
from tensortable_core.limits import MAX_REPLICAS, MAX_SHARDS, format_bytes
from tensortable_core.proto.cluster_pb2 import ClusterStatus

_POLL_SECONDS = 0.2

Timeout = Annotated[
    float,
    typer.Option(min=0, metavar="SECONDS", help="How long to wait. The moves go on regardless."),
]

app = typer.Typer(help="See a cluster's nodes, and move its replicas.")


@app.command()
@with_option_groups
def status(
    check: Annotated[
        bool, typer.Option("--check", help="Show only what needs a person, and then exit with 1.")
    ] = False,
    *,
    remote: Remote,
    json: AsJson = False,
) -> None:
    """Show the nodes, and each shard that is down, damaged, degraded or moving.

    Examples:
      tensortable cluster status --address node-1:7433,node-2:7433
      tensortable cluster status --check
    """
    with remote.connect() as client:
        report = Report(admin.cluster_status(client))
    findings = list(findings_in(report, joins_shards=check and not json))
    problems = [finding for finding in findings if finding.why]
    if json:
        print_json(report.as_json() | {"problems": list(map(asdict, problems))})
    elif check:
        for problem in problems:
            _print_with_details(problem.what, (*problem.details, problem.why or ""))
        if not problems:
            print_line("Nothing needs a person.")
    else:
        _print_nodes(report)
        for finding in findings:
            _print_with_details(finding.what, finding.details)
    if check and problems:
        raise typer.Exit(1)


@app.command()
@with_option_groups
def drain(
    node: Annotated[str, typer.Argument(metavar="NODE", help="Its id or its address.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take it back into use.")] = False,
    timeout: Timeout = 3600,
    *,
    remote: Remote,
    json: AsJson = False,
) -> None:
    """Move a node's replicas to others, and keep new shards off it. Reads and writes go on.

    Examples:
      tensortable cluster drain node-3:7433
    """
    with remote.connect() as client:
        report = _after_moves(client, partial(admin.drain, client, node, undo=undo), timeout)
    left = report.shards_on(*(each for each in report.nodes if node in (each.id, each.address)))
    stuck = [] if undo else left
    if json:
        print_json(report.as_json())
    elif undo:
        print_line(f"{shown(node)} takes shards again. `cluster rebalance` moves some to it.")
    else:
        print_line(
            f"{shown(node)} takes no new shards, and has {counted(len(left), 'shard')} left."
        )
        for shard in left:
            _print_shard(shard, f"stays, as {_why_it_stays(shard)}")
    _fail_for(stuck)


@app.command()
@with_option_groups
def rebalance(timeout: Timeout = 3600, *, remote: Remote, json: AsJson = False) -> None:
    """Move replicas until the nodes hold about the same, and spread the primaries.

    Examples:
      tensortable cluster rebalance
    """
    with remote.connect() as client:
        report = _after_moves(client, partial(admin.rebalance, client), timeout)
    stuck = [shard for shard in report.shards if shard.stuck]
    if json:
        print_json(report.as_json())
    else:
        _print_nodes(report)
        for shard in stuck:
            _print_shard(shard, f"stays, as {_why_it_stays(shard)}")
    _fail_for(stuck)


@app.command("set-replicas")
@with_option_groups
def set_replicas(
    name: Name,
    count: Annotated[int, typer.Argument(metavar="COUNT", min=1, max=MAX_REPLICAS)],
    min_copies: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_REPLICAS,
            metavar="N",
            help="The copies that a write needs, if not half of COUNT, rounded up.",
        ),
    ] = None,
    timeout: Timeout = 3600,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Change a resource's count of replicas while it is in use, and wait for them.

    Examples:
      tensortable cluster set-replicas users 3
    """
    deadline = time.monotonic() + timeout
    with remote.connect() as client:
        uid = admin.set_replicas(client, name, count, min_copies=min_copies or 0).description.uid
        while True:
            shards = [it for it in Report(admin.cluster_status(client)).shards if it.uid == uid]
            short = [it for it in shards if not len(it.nodes) == len(it.in_sync) == count]
            if not short or time.monotonic() > deadline or any(shard.stuck for shard in short):
                break
            time.sleep(_POLL_SECONDS)
    if json:
        print_json({"name": name, "replicas": count, "shards": list(map(asdict, shards))})
    elif short:
        for shard in short:
            _print_shard(shard, f"{len(shard.in_sync)} of {count} replicas so far")
    else:
        print_line(f"{shown(name)} has {counted(count, 'replica')} of each shard.")
    if short:
        print_error(f"{counted(len(short), 'shard')} not done yet; the nodes keep trying")
        raise typer.Exit(1)


@app.command("accept-loss")
@with_option_groups
def accept_loss(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The resource's name.")] = None,
    shard: Annotated[int | None, typer.Argument(metavar="SHARD", min=0, max=MAX_SHARDS - 1)] = None,
    everything: Annotated[
        bool,
        typer.Option(
            "--all", help="Each named resource's shard that waits after a restart or a restore."
        ),
    ] = False,
    *,
    remote: RemoteContainer,
) -> None:
    """Serve a shard from a replica that may lack some writes, as nodes that it needs are gone.

    Those writes are lost for good. Use it only if the nodes that have them have stopped for good.

    Examples:
      tensortable cluster accept-loss users 2
      tensortable cluster accept-loss --all
    """
    if (name is None, shard is None) != (everything, everything):
        raise typer.BadParameter("give either a name and a shard, or --all")
    with remote.connect() as client:
        if name is not None and shard is not None:
            _accept_loss(client, name, shard)
            return
        shards = Report(admin.cluster_status(client)).shards
        waiting, refused = [it for it in shards if it.is_waiting and it.names], 0
        for each in waiting:
            try:
                _accept_loss(client.container(each.container), each.names[0], each.shard)
            except (tt.FailedPreconditionError, tt.DataLossError) as error:
                print_error(f"{each}: {error}")
                refused += 1
    if not waiting:
        print_line("No named resource waits for a node.")
    if any(it.is_waiting and not it.names for it in shards):
        print_note("Private resources still wait. They are freed when their clients end.")
    if refused:
        raise typer.Exit(1)


def _accept_loss(client: tt.Client, name: str, shard: int) -> None:
    (primary,) = admin.accept_loss(client, name, shard).shards[shard].nodes
    print_line(
        f"The node {primary} now leads shard {shard} of {shown(name)}. Any writes that it lacked "
        "are lost."
    )


for _command in (kept, recover, discard):
    app.command()(with_option_groups(_command))


def _why_it_stays(shard: ShardReport) -> str:
    if shard.state == "down":
        return "no other node is up that has it"
    if shard.state == "damaged":
        return "it is damaged"
    return "its move is stuck" if shard.stuck else "no other node can take it"


def _fail_for(stuck: list[ShardReport]) -> None:
    if stuck:
        print_error(f"{counted(len(stuck), 'replica')} could not be moved")
        raise typer.Exit(1)


def _after_moves(
    client: tt.Client, start_moves: Callable[..., ClusterStatus], timeout: float
) -> Report:
    """Starts moves and waits for them, until there are none left to start. Gives the status."""
    deadline = time.monotonic() + timeout
    # Only once, or a move that is stuck for good would be tried for ever.
    report = Report(start_moves(replan_stuck=True))
    while report.moving:
        while report.moving:
            if time.monotonic() > deadline:
                raise tt.DeadlineExceededError(
                    f"{counted(len(report.moving), 'shard')} still moving after {timeout:g} s; if "
                    "none arrives, the logs of the nodes that they go to say why",
                    Reason.TIMED_OUT,
                )
            time.sleep(_POLL_SECONDS)
            report = Report(admin.cluster_status(client))
        report = Report(start_moves())
    return report


def _print_shard(shard: ShardReport, summary: str) -> None:
    _print_with_details(f"{shard}: {summary}", shard.details)


def _print_with_details(line: str, details: tuple[str, ...]) -> None:
    print_line(line)
    for detail in details:
        print_line(f"  {detail}")


def _print_nodes(report: Report) -> None:
    rows = []
    for node in report.nodes:
        shards = report.shards_on(node)
        static = [shard for shard in shards if not shard.mutable]
        state = ("up" if node.is_up else "down") + (", drained" if node.is_draining else "")
        size = format_bytes(sum(shard.nbytes or 0 for shard in static))
        counts = (f"{len(shards) - len(static):,}", f"{len(static):,}")
        it = report.checkup_of(node)
        memory = _share(it.memory_bytes, it.memory_limit_bytes)
        disk = _share(it.disk_bytes - it.disk_free_bytes, it.disk_bytes)
        version = shown(it.version) if it.version else "-"
        rows.append((node.id, shown(node.address), state, *counts, size, memory, disk, version))
    header = ("NODE", "ADDRESS", "STATE", "MUTABLE", "STATIC", "STATIC SIZE")
    print_table(rows, header=(*header, "MEMORY", "DISK", "VERSION"), right=range(3, 8))


def _share(used: int, size: int) -> str:
    return f"{used / size:.0%} of {format_bytes(size)}" if size else "-"
