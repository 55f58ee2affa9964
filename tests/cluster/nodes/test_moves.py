"""The source or the target of a move is killed at each of its steps, while a client reads."""

import asyncio
import time
from pathlib import Path

import pytest

import tensortable as tt
from tensortable import admin
from tensortable_server.cluster import fetching, reconciler
from tensortable_server.cluster.shards import ShardCatalog
from tests.cluster.nodes.rig import Reader, keys_in, node_id, records_in, settled, static, stored
from tests.support.cluster import NodeProcesses, serve_as_a_node
from tests.support.processes import wait_until

STEPS = ["recorded", "fetching", "fetched", "switched", "deleted"]


def serve_with_gates(address, options, cluster):
    """A move waits at a step for as long as there is a file of that name beside the node's."""
    folder = Path(options["data_dir"]).parent

    def wait_at(step):
        if (folder / step).exists():
            (folder / f"{step}.reached").touch()
        while (folder / step).exists():
            time.sleep(0.01)

    async def fetch(*arguments):
        await asyncio.to_thread(wait_at, "recorded")
        await fetching.fetch(*arguments)
        await asyncio.to_thread(wait_at, "fetched")

    def checked_arrays(part, real=fetching._checked_arrays):
        wait_at("fetching")
        return real(part)

    async def put(catalog, record, shard, resource, *rest, real=ShardCatalog.put):
        if resource is None:
            await asyncio.to_thread(wait_at, "switched")
        await real(catalog, record, shard, resource, *rest)
        if resource is None:
            await asyncio.to_thread(wait_at, "deleted")

    reconciler.fetch, fetching._checked_arrays, ShardCatalog.put = fetch, checked_arrays, put
    serve_as_a_node(address, options, cluster)


@pytest.fixture(scope="module")
def nodes(etcd, tmp_path_factory):
    url, folder = etcd.new_cluster_url(), tmp_path_factory.mktemp("nodes")
    with NodeProcesses(url, 3, folder, serve=serve_with_gates, lease_seconds=12) as running:
        yield running


class Move:
    """Of a replica of "rows", from a node that is drained to the one that has none."""

    def __init__(self, nodes, client, replicas):
        self._nodes, self._client = nodes, client
        self.rows = static(client, replicas=replicas)
        self.holders = [each for each in nodes.servers if stored(each.data_dir)]
        self.source = self.holders[0]

    def start_and_hold_at(self, step):
        self.gate = self.source.data_dir.parent / step
        self.gate.touch()
        admin.drain(self._client, self.source.address, undo=False)
        wait_until(self.gate.with_suffix(".reached").exists, f"the step {step}")
        self.gate.with_suffix(".reached").unlink()
        (record,) = records_in(self._nodes.url)
        involved = {*record.shards[0].nodes, *(move.target for move in record.moves)}
        others = (each for each in self._nodes.servers if each not in self.holders)
        self.target = next(each for each in others if node_id(each.data_dir) in involved)

    def wait_until_done(self):
        source = node_id(self.source.data_dir)
        wait_until(lambda: source not in records_in(self._nodes.url)[0].shards[0].nodes, "the move")
        (record,) = settled(self._nodes.url)
        assert len(set(record.shards[0].nodes)) == len(self.holders)
        for each in self._nodes.servers:
            assert len(stored(each.data_dir)) == (node_id(each.data_dir) in record.shards[0].nodes)

    def end(self):
        self.gate.unlink(missing_ok=True)
        admin.drain(self._client, self.source.address, undo=True)
        self.rows.delete()
        wait_until(lambda: not records_in(self._nodes.url), "the resource to be freed")


@pytest.fixture
def new_move(nodes, stack):
    def call(replicas):
        move = Move(nodes, stack.enter_context(tt.connect(nodes.address)), replicas)
        stack.callback(move.end)
        return move

    return call


def cases():
    for step in STEPS:
        for victim in ("source", "target"):
            yield victim, step, "at once"
            is_brief = (victim, step) == ("target", "fetched")
            yield pytest.param(
                victim, step, "when missed", marks=() if is_brief else pytest.mark.long
            )


@pytest.mark.parametrize(("victim", "step", "restarted"), list(cases()))
def test_a_move_survives_a_kill(nodes, new_move, victim, step, restarted):
    move = new_move(replicas=2)
    with Reader(nodes.address):
        move.start_and_hold_at(step)
        killed = getattr(move, victim)
        killed.kill()
        move.gate.unlink()
        if restarted == "when missed":
            wait_until(lambda: len(keys_in(nodes.url, "up/")) == 2, "the node to be missed")
            wait_until(lambda: not records_in(nodes.url)[0].moves, "the move to end either way")
        killed.start()
        move.wait_until_done()


def test_a_target_that_has_the_only_rows_left_takes_over_without_the_source(nodes, new_move):
    move = new_move(replicas=1)
    move.start_and_hold_at("fetched")
    move.source.kill()
    wait_until(lambda: len(keys_in(nodes.url, "up/")) == 2, "the node to be missed")
    move.gate.unlink()
    with Reader(nodes.address):
        move.source.start()
        move.wait_until_done()
