"""Copies as of one step, while a step has reached only some of the nodes."""

import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable._cluster import batches, instants
from tensortable_server.calls import step_gate
from tests.support.processes import wait_until

KEYS = np.arange(60)


@pytest.fixture
def table(client):
    table = client.create_table(
        "t", key_dtype="int64", value_dtype="float32", optimizer=tt.Sgd(1), shards=3
    )
    table.insert(KEYS, np.zeros(60))
    return table


@pytest.fixture
def half_sent(table, background, monkeypatch):
    """A step that one node has taken. The others get it once the event is set."""
    send, go_on = batches.send_write, threading.Event()

    def send_late(cluster, write, deadline):
        first, *rest = write.shards
        send(cluster, write._replace(shards=[first]), deadline)
        go_on.wait()
        send(cluster, write._replace(shards=rest), deadline)

    with monkeypatch.context() as patch:
        patch.setattr(batches, "send_write", send_late)
        step = background(table.apply_gradients, KEYS, np.ones(60))
        wait_until(lambda: table.find(KEYS).any())
    yield go_on
    go_on.set()
    step.result()


def test_a_copy_waits_for_the_rest_of_a_step(table, half_sent):
    threading.Timer(0.2, half_sent.set).start()
    assert set(table.copy().find(KEYS).tolist()) == {-1}


def test_a_step_whose_client_is_lost_holds_up_no_copy_for_good(table, half_sent, monkeypatch):
    monkeypatch.setattr(step_gate, "_CATCH_UP_SECONDS", 0.05)
    assert np.array_equal(table.copy().find(KEYS), table.find(KEYS))


def test_training_goes_on_when_a_copy_is_lost_during_its_pause(table, monkeypatch):
    def lose(attempt, node_calls):
        if node_calls[0].call.method is instants.methods.OPEN_INSTANT:
            raise KeyboardInterrupt
        return run(attempt, node_calls)

    run = instants.Attempt.run
    monkeypatch.setattr(instants.Attempt, "run", lose)
    monkeypatch.setattr(step_gate, "_PAUSE_SECONDS", 0.1)
    with pytest.raises(KeyboardInterrupt):
        table.copy()
    table.apply_gradients(KEYS, np.ones(60), timeout=10)
    assert table.info().steps == 1


def test_a_new_initializer_in_the_middle_of_a_step_loses_no_gradient(table, half_sent):
    table.configure(initializer=tt.Zeros())
    half_sent.set()
    wait_until(lambda: set(table.find(KEYS).tolist()) == {-1})
