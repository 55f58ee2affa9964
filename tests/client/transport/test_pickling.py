"""Clients, handles and errors pickle."""

import pickle

import pytest

import tensortable as tt
from tests.support.processes import run_function

ERRORS = [getattr(tt, name) for name in tt.__all__ if name.endswith("Error")]


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


def test_a_pickled_client_keeps_its_settings_and_closes_alone(server, container, table):
    with tt.connect(server.address, container=container, casting="no") as original:
        with unpickled(original) as twin, pytest.raises(tt.InvalidArgumentError, match="casting"):
            twin.open_table("t").find(table.find([1]).astype("int32"))
        assert original.open_table("t").size() == 2


def read_handles(pickled):
    table, embedding, tensors = pickle.loads(bytes.fromhex(pickled))
    print(table.find(1), embedding.lookup(0), tensors.lookup("k"))


def test_handles_of_every_kind_work_in_another_process(client, table):
    handles = table, client.create_embedding("e", [[7]]).pin(), client.create_map()
    handles[2].insert("k", 5)
    assert run_function(read_handles, pickle.dumps(handles).hex()) == ("10 [7] 5\n", "")


def test_a_closed_handle_stays_closed(table):
    with table.pin() as pinned:
        pass
    with pytest.raises(tt.NotFoundError, match="closed"):
        unpickled(pinned).size()


def test_info_pickles(table):
    assert unpickled(table.info()) == table.info()


@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_keeps_its_class_code_reason_and_message(kind):
    error = unpickled(kind("what happened", "WHY"))
    assert (type(error), error.code, error.reason) == (kind, kind.code, "WHY")
    assert str(error) == "what happened"


def test_an_error_from_the_server_pickles(table):
    with pytest.raises(tt.NotFoundError) as caught:
        table.find(9)
    error = unpickled(caught.value)
    assert (error.code.name, error.reason) == ("NOT_FOUND", "KEY_NOT_FOUND")
    assert str(error) == str(caught.value)
