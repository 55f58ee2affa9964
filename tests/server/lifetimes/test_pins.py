"""A pin keeps one resource, whatever happens to its names."""

import copy
import gc
import pickle

import pytest

import tensortable as tt
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tests.support.processes import wait_until
from tests.support.proxy import Proxy

BORROWERS = [copy.copy, copy.deepcopy, lambda handle: pickle.loads(pickle.dumps(handle))]
borrowing = pytest.mark.parametrize("borrow", BORROWERS, ids=["copy", "deepcopy", "pickle"])


@pytest.fixture
def without_collector():
    """Shows that something is freed when dropped, and not whenever cycles are next collected."""
    gc.disable()
    yield
    gc.enable()


def assert_closed(handle):
    with pytest.raises(tt.NotFoundError, match="closed") as caught:
        handle.size()
    assert caught.value.reason == "CLOSED"


def test_refcount_counts_names_and_pins(client, table):
    pinned = table.pin()
    with pinned.pin():
        client.publish({"alias": table})
        assert pinned.info().refcount == 4
    assert pinned.info().refcount == 3
    client.reset()
    assert pinned.info().refcount == 1


def test_a_pinned_handle_reads_and_writes_its_own_resource_after_the_name_moves(client, table):
    pinned = table.pin()
    table.delete()
    client.create_table("t", key_dtype="int64", value_dtype="float32")
    pinned.insert([3], [30])
    assert pinned.find([1, 3]).tolist() == [10, 30]
    assert table.size() == 0


def test_a_pinned_handle_deletes_its_name_but_never_its_successors(client, table):
    pinned = table.pin()
    pinned.delete()
    successor = client.create_map("t")
    with pytest.raises(tt.NotFoundError, match="another resource"):
        pinned.delete()
    assert (pinned.size(), successor.size()) == (2, 0)


def test_a_resource_goes_with_its_last_reference(stubs, ref, table):
    pinned = table.pin()
    request = DescribeRequest(resource=ref("", uid=table.info().uid))
    table.delete()
    assert stubs.Describe(request).size == 2
    pinned.close()
    assert stubs.refusal("Describe", request).code == "NOT_FOUND"


def test_a_closed_handle_says_so_and_may_be_closed_again(table):
    with table.pin() as pinned:
        pinned.close()
    assert_closed(pinned)
    with pytest.raises(tt.NotFoundError, match="closed"):
        pinned.pin()
    assert table.info().refcount == 1


def test_pinning_several_pins_all_or_none(client, table, embedding):
    embedding.delete()
    with pytest.raises(tt.NotFoundError, match="'e'"):
        client.pin(table, embedding)
    assert table.info().refcount == 1


def test_dropping_a_handle_ends_its_pin(table):
    pinned = table.pin()
    assert table.info().refcount == 2
    del pinned
    wait_until(lambda: table.info().refcount == 1)


def test_dropping_a_handle_whose_call_failed_ends_its_pin(table, without_collector):
    pinned = table.pin()
    for keys, error in (([9], tt.NotFoundError), ([0.5], tt.InvalidArgumentError)):
        with pytest.raises(error):
            pinned.find(keys)
    del pinned
    wait_until(lambda: table.info().refcount == 1)


def test_dropping_a_handle_that_met_network_faults_ends_its_pin(
    server, container, table, without_collector
):
    with Proxy(server.address) as proxy, tt.connect(proxy.address, container=container) as distant:
        pinned = distant.open_table("t").pin()
        proxy.replies.hold()
        with pytest.raises((tt.DeadlineExceededError, tt.UnavailableError)):
            pinned.find(1, timeout=0.1)
        proxy.cut()
        assert pinned.find(1) == 10
        del pinned
        wait_until(lambda: table.info().refcount == 1)


def test_closing_a_client_ends_its_pins_and_no_others(server, container, table):
    ours = table.pin()
    with tt.connect(server.address, container=container) as other:
        theirs = other.open_table("t").pin()
        assert ours.info().refcount == 3
    assert ours.info().refcount == 2
    assert_closed(theirs)
    theirs.close()


def test_a_pin_outlives_the_variable_of_its_client(server, container, table):
    pinned = tt.connect(server.address, container=container).open_table("t").pin()
    assert pinned.info().refcount == 2
    del pinned
    wait_until(lambda: table.info().refcount == 1)


def test_closing_a_view_closes_nothing(client, container, table):
    with client.container(container) as view:
        pinned = view.open_table("t").pin()
    assert pinned.info().refcount == 2


@pytest.mark.parametrize(
    "create",
    [
        lambda client: client.create_table(key_dtype="int64", value_dtype="int64"),
        lambda client: client.create_embedding(None, [[1.0]]),
        lambda client: client.create_map(),
    ],
    ids=["table", "embedding", "map"],
)
def test_a_private_resource_has_one_pin_and_no_name(client, create):
    private, other = create(client), create(client)
    client.reset()
    info = private.info()
    assert (private.name, info.name, info.refcount) == (None, None, 1)
    assert info.uid != other.info().uid
    assert client.list_resources() == []
    private.delete()
    assert_closed(private)


@borrowing
def test_a_borrowed_handle_neither_adds_a_pin_nor_ends_one(table, borrow):
    owner = table.pin()
    with borrow(owner) as borrowed:
        assert borrowed.info().refcount == 2
    assert_closed(borrowed)
    assert owner.info().refcount == 2


@borrowing
def test_a_borrowed_handle_ends_with_its_owner(table, borrow):
    with table.pin() as owner:
        borrowed = borrow(owner)
    assert_closed(borrowed)


@borrowing
def test_pinning_a_borrowed_handle_makes_a_pin_of_its_own(table, borrow):
    with table.pin() as owner:
        own = borrow(owner).pin()
    table.delete()
    assert own.find(1) == 10
