"""Calls to mutable shards with three replicas, while their nodes are killed and paused."""

import asyncio
import contextlib
import time

import numpy as np
import pytest

import tensortable as tt
from tensortable import adapters, admin
from tensortable._cluster import allocation, failover, successors
from tensortable_cli.main import run
from tensortable_core.proto.rows_pb2 import AddRequest
from tensortable_server.resources import writer
from tests.cluster.client.samples import KEYS, ONES, addresses_of, counters, filled, repeating
from tests.support.cluster import NodeProcesses, Nodes
from tests.support.plain import Stubs, tensor
from tests.support.processes import wait_until

faults = pytest.mark.parametrize("fault", ["kill", "pause"])


@pytest.fixture(scope="module")
def nodes(etcd, tmp_path_factory):
    with NodeProcesses(etcd.new_cluster_url(), 3, tmp_path_factory.mktemp("nodes")) as running:
        yield running


def primary_of(nodes, client, handle):
    (address,) = addresses_of(client, handle)[0]
    return next(node for node in nodes.servers if node.address == address)


def are_in_sync(client):
    resources = [
        it for it in admin.cluster_status(client).resources if it.layout.description.spec.mutable
    ]
    return all(len(shard.in_sync) == 2 for each in resources for shard in each.layout.shards)


@pytest.mark.parametrize("fault", [pytest.param("kill", marks=pytest.mark.long), "pause"])
def test_every_kind_of_call_follows_a_failover(nodes, client, down, fault, tmp_path):
    tables = [counters(client, name, replicas=3) for name in ("a", "b")]
    restored, done = counters(client, "r", replicas=3), []
    batch = client.batch()
    for table in tables:
        batch = batch.apply_gradients(table, KEYS, -ONES)

    def copy_at_one_step():
        assert len(set(tables[1].copy(mutable=True, replicas=3).find(KEYS))) == 1

    jobs = (
        lambda: done.append(tables[0].add(KEYS, ONES)),
        lambda: done.append(len(batch.run())),
        lambda: tables[0].find(KEYS),
        lambda: tables[0].save(tmp_path / "a.safetensors", state=True),
        lambda: restored.assign(KEYS, ONES),
        copy_at_one_step,
    )
    wait_until(lambda: are_in_sync(client))
    victim = primary_of(nodes, client, tables[0])
    with repeating(*jobs, pause=0.2) as run_more:
        run_more(1)
        with down(victim.address, fault):
            run_more(2)
    steps = done.count(2)
    assert [set(each.find(KEYS)) for each in tables] == [{len(done)}, {steps}]
    assert [each.info().steps for each in tables] == [steps, steps]


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3, 4))]
)
def test_commands_succeed_just_after_a_node_is_killed(
    nodes, client, container, down, tmp_path, first
):
    """They wait for no server that is down, but must wait for the others to take its place."""
    table, backup, words = counters(client, "t", replicas=3), tmp_path / "b", tmp_path / "w.txt"
    filled(client, "e", 1, shards=2, replicas=3)
    words.write_text("a\nb\n")

    def succeeds(*arguments):
        assert (
            run([*map(str, arguments), "--address", nodes.address, "--container", container]) == 0
        )

    def write():
        with tt.connect(nodes.address, container=container, wait_for_ready=False) as hasty:
            counts = hasty.open_table("t")
            counts.add(KEYS, ONES)
            assert set(counts.find(KEYS)) == {1}

    jobs = [
        lambda: succeeds("cluster", "reshard", "t", 4),
        lambda: succeeds("restore", backup, "--replace"),
        write,
        lambda: succeeds("load", "words", words, "--shards", 3, "--replicas", 3),
        lambda: succeeds("cluster", "reshard", "e", 3),
    ]
    succeeds("backup", backup)
    wait_until(lambda: are_in_sync(client))
    with down(primary_of(nodes, client, table).address, "kill"):
        for job in jobs[first:]:
            job()
    assert {each.replicas for each in client.list_resources()} == {3}


@pytest.mark.long
@faults
def test_forwarded_writes_uploads_and_feeds_follow_a_failover(
    nodes, client, container, down, fault
):
    table, whole, done = counters(client, "t", replicas=3), counters(client, "w", 1, replicas=3), []
    wait_until(lambda: are_in_sync(client))
    victim = primary_of(nodes, client, whole)
    survivor = next(each for each in nodes.servers if each is not victim)

    def add_through_a_node():
        request = AddRequest(keys=tensor(KEYS), deltas=tensor(ONES))
        request.resource.container, request.resource.name = container, "t"
        request.write_id.writer, request.write_id.sequence = container.encode(), len(done) + 1
        done.append(stubs.complete("Add", request))

    jobs = (add_through_a_node, lambda: whole.assign(KEYS, ONES))
    with Stubs(survivor.address) as stubs, table.mirror(live=True) as mirror:
        with repeating(*jobs, pause=0.05) as run_more:
            run_more(1)
            with down(victim.address, fault):
                run_more(3)
                count = len(done)
                wait_until(lambda: mirror.find(KEYS).min() >= count)
        assert set(table.find(KEYS)) == {len(done)}


@pytest.mark.long
@faults
def test_a_creation_starts_again_if_its_only_copy_is_lost(client, down, fault, monkeypatch):
    commit, attempts = allocation.Allocator.commit, []

    def after_the_fault(allocator, new, *arguments, **options):
        if not attempts:
            addresses = {each.id: each.address for each in admin.cluster_status(client).nodes}
            outage.enter_context(down(addresses[new.shard_map.shards[0][0]], fault))
        attempts.append(new)
        return commit(allocator, new, *arguments, **options)

    monkeypatch.setattr(allocation.Allocator, "commit", after_the_fault)
    with contextlib.ExitStack() as outage:
        rows = np.arange(12.0).reshape(6, 2)
        made = client.create_embedding("e", rows, mutable=True, replicas=3, timeout=10)
        assert (made.lookup(range(6)).tolist(), len(attempts)) == (rows.tolist(), 2)


def test_ranks_with_different_layouts_meet_after_a_failover(nodes, client, down):
    table, group = counters(client, "t", replicas=3), b"group"

    def step(its_client, number):
        batch = its_client.batch().apply_gradients(its_client.open_table("t"), KEYS, -ONES)
        return adapters.run_as_rank(batch, group=group, step=1, rank=number, ranks=2)

    wait_until(lambda: are_in_sync(client))
    victim = primary_of(nodes, client, table)
    early = step(client, 0)
    with down(victim.address, "kill"):
        survivors = ",".join(it.address for it in nodes.servers if it is not victim)
        with tt.connect(survivors, container=table.info().container) as late:
            step(late, 1).result()
        early.result()
    assert (set(table.find(KEYS)), table.info().steps) == ({2}, 1)


@pytest.mark.long
@faults
@pytest.mark.parametrize("seed", range(3))
def test_resharding_through_the_loss_of_a_node(nodes, client, other, down, fault, seed):
    rng, table, done = np.random.default_rng(seed), counters(client, "t", replicas=3), []
    jobs = (
        lambda: done.append(table.add(KEYS, ONES)),
        lambda: done.append(table.apply_gradients(KEYS, -ONES) or "step"),
        lambda: admin.reshard(other, "t", rng.integers(1, 6)),
    )
    with repeating(*jobs, pause=0.05) as run_more:
        for _ in range(2):
            run_more(1)
            wait_until(lambda: are_in_sync(client))
            time.sleep(rng.uniform(0, 0.5))
            with down(nodes.servers[rng.integers(3)].address, fault):
                run_more(2)
    assert set(table.find(KEYS)) == {len(done)}


@pytest.mark.long
@pytest.mark.parametrize("step", ["transfer", "swap"])
def test_a_node_that_restarts_during_a_reshard_loses_nothing(
    nodes, client, other, down, monkeypatch, step
):
    table, done, victims = counters(client, "t"), [], nodes.servers[:1]
    original = getattr(successors.Successor, step)

    def after_a_restart(*arguments):
        while victims:
            with down(victims.pop().address, "kill"):
                pass
        return original(*arguments)

    monkeypatch.setattr(successors.Successor, step, after_a_restart)
    with repeating(lambda: done.append(table.add(KEYS, ONES)), pause=0.01) as run_more:
        run_more(1)
        admin.reshard(other, "t", 4)
        run_more(2)
    assert (set(table.find(KEYS)), victims) == ({len(done)}, [])


def test_a_write_that_is_only_slow_is_sent_once(etcd, monkeypatch):
    async def slowly(*arguments):
        calls.append(await write(*arguments))
        await asyncio.sleep(0.6)

    with Nodes(etcd.new_cluster_url()) as nodes, tt.connect(nodes.address) as client:
        table, write, calls, looks = counters(client, "t", 1, replicas=3), writer.write, [], []
        look = failover.FailoverWatch.look
        monkeypatch.setattr(failover, "_SILENCE_SECONDS", 0.01)
        monkeypatch.setattr(failover.FailoverWatch, "look", lambda it: looks.append(look(it)))
        monkeypatch.setattr(writer, "write", slowly)
        table.add(KEYS, ONES)
        assert (len(calls), set(table.find(KEYS)), set(looks)) == (1, {1}, {False})
