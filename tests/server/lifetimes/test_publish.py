"""Publishing moves names in one step."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tensortable as tt


def meanings(client):
    return {info.name: info.uid for info in client.list_resources()}


def test_publishing_links_and_never_copies(client):
    with client.create_map() as private:
        client.publish({"a": private, "b": private})
        private.insert(1, 2)
        assert meanings(client) == dict.fromkeys("ab", private.info().uid)
    assert client.open_map("a").lookup(1) == 2
    assert client.open_map("b").info().refcount == 2


def test_two_names_swap(client, table, embedding):
    before = meanings(client)
    client.publish({"t": embedding, "e": table})
    assert meanings(client) == {"t": before["e"], "e": before["t"]}
    assert client.open_table("e").find(1) == 10


def test_a_pin_rolls_a_name_back(client, table):
    old = table.pin()
    client.publish({"t": client.create_map()}, replace=True)
    assert old.info().refcount == 1
    client.publish({"t": old}, replace=True)
    client.publish({"t": old})
    assert (table.find(1), table.info().refcount) == (10, 2)


def test_expectations_that_hold_let_it_through(client, table, embedding):
    client.publish({"new": table}, expect={"new": None, "e": embedding.info().uid})
    assert meanings(client)["new"] == table.info().uid


@pytest.mark.parametrize("expect", [{"t": None}, {"t": "another"}, {"absent": "some"}])
def test_an_expectation_that_fails_moves_no_name(client, table, embedding, expect):
    before = meanings(client)
    with pytest.raises(tt.FailedPreconditionError, match="expected the name"):
        client.publish({"new": table, "t": embedding}, expect=expect)
    assert meanings(client) == before


def closed(handle):
    handle.close()
    return handle


def uninitialized(client):
    return client.create_table(key_dtype="str", value_dtype="int8", mutable=False)


REFUSED = {
    "WRONG_CONTAINER": (tt.InvalidArgumentError, lambda client: client.container("x").create_map()),
    "NOT_INITIALIZED": (tt.FailedPreconditionError, uninitialized),
    "BAD_ARGUMENT": (tt.InvalidArgumentError, lambda client: client.open_table("t")),
    "CLOSED": (tt.NotFoundError, lambda client: closed(client.create_map())),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_one_refused_source_moves_no_name(client, table, embedding, reason):
    error, source = REFUSED[reason]
    before = meanings(client)
    with pytest.raises(error) as caught:
        client.publish({"a": embedding, "t": source(client), "z": embedding})
    assert caught.value.reason == reason
    assert meanings(client) == before
    assert embedding.info().refcount == 1


def test_of_rivals_that_expect_one_version_one_wins(client, table):
    expect = {"t": table.info().uid}
    rivals = [client.create_map() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        tries = [
            pool.submit(client.publish, {"t": rival}, expect=expect, replace=True)
            for rival in rivals
        ]
    (winner,) = (rival for rival, each in zip(rivals, tries, strict=True) if not each.exception())
    assert meanings(client) == {"t": winner.info().uid}


def test_readers_never_pin_a_mixed_pair(client):
    def publish(version):
        client.publish({name: client.create_embedding(None, [[version]]) for name in "ab"})

    publish(0)
    handles = [client.open_embedding(name) for name in "ab"]
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(lambda: [publish(version) for version in range(1, 40)])
        while True:
            is_last = publishing.done()
            first, second = (pinned.lookup(0).item() for pinned in client.pin(*handles))
            assert first == second
            if is_last:
                break
    assert first == 39
