"""A name refers to a resource as a file name refers to a file."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt


def at_once(server, container, count, action):
    """The results of `action(client, rank)`, from separate clients that start together."""
    barrier = threading.Barrier(count)

    def run(rank):
        with tt.connect(server.address, container=container) as own:
            own.list_resources()
            barrier.wait(30)
            return action(own, rank)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def test_sixteen_clients_creating_one_table_get_one_resource(server, container, client):
    def create(own, rank):
        table = own.create_table("t", key_dtype="int64", value_dtype="int64")
        table.insert([rank], [rank])
        return table.info().uid

    uids = at_once(server, container, 16, create)
    (info,) = client.list_resources()
    assert (set(uids), info.size, info.refcount) == ({info.uid}, 16, 1)


def test_sixteen_clients_uploading_one_matrix_get_one_resource(server, container, client):
    uids = at_once(
        server, container, 16, lambda own, _: own.create_embedding("e", np.eye(64)).info().uid
    )
    assert set(uids) == {client.open_embedding("e").info().uid}


def test_creating_with_another_specification_is_refused_showing_both(client, table):
    with pytest.raises(tt.InvalidArgumentError, match=r"int64 to float32.*str to int8"):
        client.create_table("t", key_dtype="str", value_dtype="int8")
    assert table.size() == 2


def test_opening_needs_a_resource_of_that_kind(client, table):
    with pytest.raises(tt.NotFoundError, match="'absent'"):
        client.open_table("absent")
    with pytest.raises(tt.InvalidArgumentError, match=r"'t'.*embedding.*table"):
        client.open_embedding("t")


@pytest.mark.parametrize("name", ["a/../b", " ", "a\0b", "é" * 512, "x_", "."])
def test_any_text_is_a_name(client, name):
    client.create_map(name)
    assert [info.name for info in client.list_resources()] == [name]


@pytest.mark.parametrize("name", ["", "_x", "é" * 513, "\ud800", b"x", 7])
def test_what_is_not_a_name_is_refused(client, name):
    with pytest.raises(tt.InvalidArgumentError, match="a name must"):
        client.create_map(name)


@pytest.mark.parametrize("name", ["_a", "/a", "-a", "a b", "é", "a\n", None])
def test_what_is_not_a_container_is_refused(client, name):
    with pytest.raises(tt.InvalidArgumentError, match="a container must"):
        client.container(name)


def test_the_empty_container_is_the_default_one(client):
    with client.container("").create_map() as private:
        assert private.info().container == "default"


def test_names_and_containers_are_case_sensitive(client, container, table):
    with pytest.raises(tt.NotFoundError):
        client.open_table("T")
    with pytest.raises(tt.NotFoundError):
        client.container(container.upper()).open_table("t")


def test_a_named_handle_holds_nothing(client, table):
    opened = client.open_table("t")
    opened.close()
    assert opened.info().refcount == 1
    table.delete()
    with pytest.raises(tt.NotFoundError, match="'t'"):
        opened.find([1])


def test_deleting_twice_needs_missing_ok(table):
    table.delete()
    table.delete(missing_ok=True)
    with pytest.raises(tt.NotFoundError):
        table.delete()


def test_reset_deletes_the_names_of_one_container(client, container, table, embedding):
    other = client.container(f"{container}/other")
    kept, pinned = other.create_map("t"), table.pin()
    client.reset()
    client.reset()
    assert client.list_resources() == []
    assert [name for name in client.list_containers() if container in name] == [kept.container]
    assert pinned.find(1) == 10
    other.reset()


@pytest.mark.parametrize(("key_dtype", "key"), [("int64", 1), ("int32", 1), ("str", "a")])
def test_a_handle_reaches_whatever_table_takes_its_name(client, table, key_dtype, key):
    reader, writer = client.open_table("t"), client.open_table("t")
    table.delete()
    client.create_table("t", key_dtype=key_dtype, value_dtype="int8", value_shape=2)
    writer.insert([key], [[3, 4]])
    found = reader.find([key])
    assert (found.dtype, found.tolist()) == (np.int8, [[3, 4]])
    assert table.export()[0].tolist() == [key]


def test_a_handle_reaches_the_larger_matrix_that_takes_its_name(client, embedding):
    client.create_embedding("e", np.zeros((9, 2), "float32"), mutable=True, replace=True)
    embedding.update([8], [[1, 2]])
    assert embedding.lookup(8).tolist() == [1, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda table: table.find([1]),
        lambda table: table.insert([1], [1]),
        lambda table: table.pool([[1]]),
        lambda table: table.export(),
        lambda table: table.size(),
        lambda table: table.pin(),
    ],
    ids=["find", "insert", "pool", "export", "size", "pin"],
)
def test_a_handle_refuses_another_kind_under_its_name(client, table, call):
    successor = client.create_embedding("t", np.eye(2), replace=True)
    with pytest.raises(tt.InvalidArgumentError, match="embedding") as caught:
        call(table)
    assert caught.value.reason == "WRONG_KIND"
    assert successor.info().refcount == 1


def test_the_same_static_matrix_again_is_the_same_resource(client):
    matrix = np.array([[np.nan, 1.0]])
    uid = client.create_embedding("e", matrix).info().uid
    assert client.create_embedding("e", matrix).info().uid == uid


@pytest.mark.parametrize(
    ("was_mutable", "matrix", "mutable"),
    [
        pytest.param(False, 2 * np.eye(2), False, id="other_rows"),
        pytest.param(False, np.eye(2)[:1], False, id="fewer_rows"),
        pytest.param(False, np.eye(2, dtype="float32"), False, id="other_dtype"),
        pytest.param(False, np.eye(2), True, id="now_mutable"),
        pytest.param(True, np.eye(2), True, id="both_mutable"),
    ],
)
def test_any_other_matrix_takes_a_name_only_with_replace(client, was_mutable, matrix, mutable):
    named = client.create_embedding("e", np.eye(2), mutable=was_mutable)
    old = named.pin()
    with pytest.raises(tt.AlreadyExistsError, match="replace=True"):
        client.create_embedding("e", matrix, mutable=mutable)
    assert named.info().uid == old.info().uid
    client.create_embedding("e", matrix, mutable=mutable, replace=True)
    assert named.info().uid != old.info().uid
    assert np.array_equal(named.export(), matrix)
    assert np.array_equal(old.export(), np.eye(2))


def test_an_upload_refused_at_its_start_leaves_the_client_usable(client, table):
    with pytest.raises(tt.AlreadyExistsError):
        client.create_embedding("t", np.zeros((8192, 1024)))
    assert table.find(1) == 10
