"""Several clients, processes and tasks on the same sharded resources."""

import asyncio
import multiprocessing
import os
import pickle
import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tests.cluster.client.samples import KEYS, ONES, counters, filled
from tests.support.processes import run_function, wait_until
from tests.support.proxy import dead_address

SPREAD = {"shards": 3, "replicas": 2}


@pytest.fixture
def race(client, other, container, background):
    """Runs job(client, rank) for two ranks at once, and sees that only names keep anything."""

    def run(job):
        barrier = threading.Barrier(2)

        def rank(its_client, number):
            barrier.wait()
            return job(its_client, number)

        return [each.result() for each in (background(rank, client, 0), background(rank, other, 1))]

    yield run

    def placed():
        layouts = [each.layout for each in admin.cluster_status(client).resources]
        return {it.description.uid for it in layouts if it.description.container == container}

    wait_until(lambda: placed() == {info.uid for info in client.list_resources()})


def static_table(client, name):
    return client.create_table(
        name, key_dtype="int64", value_dtype="int64", mutable=False, **SPREAD
    )


def test_ranks_that_race_to_create_get_one_table(race):
    def job(client, _):
        table = client.create_table("t", key_dtype="int64", value_dtype="float64", shards=3)
        table.add(KEYS, ONES)
        return table

    assert [table.find(KEYS).tolist() for table in race(job)] == [[2] * 60] * 2


def test_ranks_that_race_with_the_same_rows_both_succeed(race):
    def job(client, _):
        table = static_table(client, "t")
        table.initialize(KEYS, -KEYS)
        assert np.array_equal(table.find(KEYS), -KEYS)
        return table.info().uid, filled(client, "e", 1, **SPREAD).info().uid

    first, second = race(job)
    assert first == second


def test_of_ranks_that_race_with_other_rows_one_wins_every_shard(race, client):
    def job(client, rank):
        try:
            return static_table(client, "t").initialize(KEYS, np.full(60, rank))
        except tt.FailedPreconditionError as error:
            return error.reason

    outcomes = race(job)
    assert set(outcomes) == {None, "ALREADY_INITIALIZED"}
    assert set(client.open_table("t").find(KEYS)) == {outcomes.index(None)}


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_a_dead_first_address_is_passed_over(nodes, client, container, listening):
    counters(client, "t")
    with (
        dead_address(listening=listening) as dead,
        tt.connect(f"{dead},{nodes.address}", container=container, wait_for_ready=False) as late,
    ):
        assert not late.open_table("t").find(KEYS).any()


def test_when_every_address_is_dead_the_error_names_one():
    with (
        dead_address() as first,
        dead_address() as second,
        tt.connect(f"{first},{second}", timeout=0.3) as client,
        pytest.raises(tt.UnavailableError, match=f"{first}|{second}"),
    ):
        client.open_table("t")


def test_asyncio(nodes, client, container):
    counters(client, "t")

    async def main():
        async with tt.aio.connect(nodes.address, container=container) as awaited:
            table = await awaited.open_table("t")
            await asyncio.gather(*(table.add(KEYS, ONES) for _ in range(8)))
            copy = await table.copy(shards=2, replicas=2)
            return [value async for _, values in copy.scan(7) for value in values]

    assert asyncio.run(main()) == [8] * 60


def test_a_pickled_handle_borrows_its_pin(client):
    private = filled(client, None, 5, **SPREAD)
    borrowed = pickle.loads(pickle.dumps(private))
    assert set(borrowed.lookup(KEYS).flat) == {5}
    assert private.info().refcount == 1


def add_in_forked_children(address, container):
    with tt.connect(address, container=container) as client:
        table = client.open_table("t").pin()
        table.add(KEYS, ONES)
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=table.add, args=(KEYS, ONES)) for _ in range(2)]
        for child in children:
            child.start()
            table.add(KEYS, ONES)
        for child in children:
            child.join()
            assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_writes_of_forked_children_all_count(nodes, client, container):
    table = counters(client, "t")
    run_function(add_in_forked_children, nodes.address, container)
    assert set(table.find(KEYS)) == {5}
