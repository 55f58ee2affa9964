"""Names that are followed together. These tests also run on a cluster."""

import asyncio
import gc
import pickle
import threading

import pytest

import tensortable as tt
from tests.support.mirrors import (  # noqa: F401
    bases,
    cache,
    fill,
    mirror_threads,
    reason_of,
    vectors,
)
from tests.support.processes import wait_until

either_way = pytest.mark.parametrize("mirror", [False, True])


def publish(client, number):
    """A vocabulary whose word leads to a row of its own matrix, and of no other's."""
    with client.create_table(key_dtype="str", value_dtype="int64", mutable=False) as vocab:
        vocab.initialize(["oak"], [number])
        with client.create_embedding(None, [[number]] * (number + 1)) as words:
            client.publish({"vocab": vocab, "words": words})
            return words.info().uid


def number_of(pair):
    vocab, words = pair
    number = vocab.find("oak")
    assert words.lookup(number).tolist() == [number]
    return int(number)


@either_way
def test_it_keeps_up_by_itself_and_never_mixes_two_versions(client, background, mirror):
    publish(client, 0)
    release, is_over = client.follow("vocab", "words", mirror=mirror), threading.Event()

    def watch():
        seen = []
        while not is_over.wait(0.005):
            seen.append(number_of(release.current()))
        assert seen == sorted(seen)

    reader = background(watch)
    try:
        for number in range(1, 7):
            publish(client, number)
        wait_until(lambda: number_of(release.current()) == 6)
    finally:
        is_over.set()
    reader.result()
    kinds = (tt.TableMirror, tt.EmbeddingMirror) if mirror else (tt.Table, tt.Embedding)
    assert tuple(map(type, release.current())) == kinds


def test_a_version_is_held_for_as_long_as_a_caller_uses_it(client):
    publish(client, 0)
    client.publish({"old": client.open_embedding("words")})
    old = client.open_embedding("old")
    with client.follow("vocab", "words") as release:
        pair = release.current()
        publish(client, 1)
        release.sync()
        assert (number_of(pair), number_of(release.current()), old.info().refcount) == (0, 1, 2)
        del pair
        wait_until(lambda: old.info().refcount == 1)


def test_an_old_copy_goes_once_no_caller_uses_it(client, cache):  # noqa: F811
    uid = publish(client, 0)
    with client.follow("vocab", "words", mirror=True) as release:
        pair = release.current()
        publish(client, 1)
        release.sync()
        assert (pair[0].refresh(), number_of(pair), uid in bases(cache)) == (False, 0, True)
        wait_until(lambda: not client.open_embedding("words").info().holders, "the pin to end")
        del pair
        wait_until(lambda: len(bases(cache)) == 2)


def test_a_mutable_member_gets_a_live_mirror_that_stays_with_its_version(client):
    table = vectors(client, 1).pin()
    with client.follow("t", mirror=True) as release:
        (first,) = release.current()
        client.publish({"t": vectors(client, 5, None)})
        release.sync()
        fill(table, [1], 1)
        first.sync()
        assert (first.size(), release.current()[0].size()) == (2, 5)


@either_way
def test_a_member_that_a_caller_closes_is_replaced(client, mirror):
    publish(client, 0)
    with client.follow("vocab", "words", mirror=mirror) as release:
        release.current()[0].close()
        wait_until(lambda: not reason_of(lambda: number_of(release.current())))


@either_way
def test_an_unpickled_one_follows_and_holds_its_own_versions(client, mirror):
    publish(client, 0)
    with client.follow("vocab", "words", mirror=mirror) as release:
        other = pickle.loads(pickle.dumps(release))
        pair = other.current()
    with other:
        publish(client, 1)
        wait_until(lambda: number_of(other.current()) == 1)
        assert number_of(pair) == 0


def test_it_raises_while_a_name_is_deleted(client):
    assert reason_of(lambda: client.follow("vocab", "words")) == "RESOURCE_NOT_FOUND"
    publish(client, 0)
    with client.follow("vocab", "words") as release:
        client.open_table("vocab").delete()
        wait_until(lambda: reason_of(release.current) == "RESOURCE_NOT_FOUND")
        publish(client, 1)
        release.sync()
        assert (number_of(release.current()), release.error) == (1, None)
    assert reason_of(release.current) == "CLOSED"


def test_dropping_it_ends_its_thread_and_its_pins(client):
    publish(client, 0)
    before = mirror_threads()
    gc.disable()
    try:
        client.follow("vocab", "words")
        wait_until(lambda: mirror_threads() <= before)
        wait_until(lambda: client.open_table("vocab").info().refcount == 1)
    finally:
        gc.enable()


def test_bad_arguments_are_refused(client):
    client.create_map("map")
    assert reason_of(lambda: client.follow("map", mirror=True)) == "WRONG_KIND"
    assert reason_of(lambda: client.follow(["map"])) in ("BAD_NAME", "BAD_ARGUMENT")
    assert reason_of(client.follow) == "BAD_ARGUMENT"
    assert reason_of(lambda: client.follow("map", cache_dir="copies")) == "BAD_ARGUMENT"


@either_way
def test_it_works_in_asyncio(server, client, container, mirror):
    publish(client, 0)

    async def main():
        async with (
            tt.aio.connect(server.address, container=container) as awaited,
            await awaited.follow("vocab", "words", mirror=mirror) as release,
        ):
            publish(client, 1)
            await release.sync()
            vocab, words = await release.current()
            return await words.lookup(await vocab.find("oak"))

    assert asyncio.run(main()).tolist() == [1]
