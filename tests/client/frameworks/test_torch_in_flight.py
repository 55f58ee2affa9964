"""Steps that do not block."""

import multiprocessing
import threading
import time

import numpy as np
import pytest

import tensortable as tt
from tensortable._session import Connection
from tests.support.processes import PATIENCE, run_function

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")
twins = pytest.importorskip("tests.client.frameworks.twins")


def before_steps(patch, action):
    perform = Connection.call

    def call(connection, call, deadline):
        if call.method.path.endswith("RunWriteBatch"):
            action()
        return perform(connection, call, deadline)

    patch(Connection, "call", call)


@pytest.fixture
def slow_steps(monkeypatch):
    """Whatever does not wait for a step overtakes it."""
    before_steps(monkeypatch.setattr, lambda: time.sleep(0.02))


@pytest.mark.usefixtures("slow_steps")
@pytest.mark.parametrize("ahead", [False, True])
def test_the_results_are_bit_for_bit_those_of_blocking_steps(client, ahead):
    results = []
    for blocking in (True, False):
        model = twins.remote_model(client, f"{blocking} ", tt.Adam)
        optimizer = ttt.RemoteOptimizer(model, blocking=blocking)
        modules = dict(enumerate([model.users, model.items, model.history] if ahead else []))
        for batch in ttt.prefetch(twins.batches(), modules):
            model(*batch).backward()
            optimizer.step()
            optimizer.zero_grad()
        results.append(twins.weights(model))
    np.testing.assert_array_equal(*results)


def test_a_step_and_the_read_after_it_leave_the_next_batch_free_to_run(client, monkeypatch):
    model, released = twins.remote_model(client), threading.Event()
    optimizer = ttt.RemoteOptimizer(model, blocking=False)
    before_steps(monkeypatch.setattr, lambda: released.wait(PATIENCE))
    batches = ttt.prefetch(twins.batches(), {0: model.users, 1: model.items, 2: model.history})
    model(*next(batches)).backward()
    optimizer.step()
    model(*next(batches)).backward()
    assert model.users.resource.info().steps == 0
    released.set()
    optimizer.wait()
    assert model.users.resource.info().steps == 1


@pytest.mark.usefixtures("slow_steps")
@pytest.mark.parametrize(
    "use",
    [
        lambda model, optimizer, _: optimizer.wait(),
        lambda model, optimizer, _: optimizer.step(),
        lambda model, optimizer, _: optimizer.state_dict(),
        lambda model, optimizer, _: model.state_dict(),
        lambda model, optimizer, _: ttt.RemoteEmbedding(model.users.resource)([1]),
        lambda model, optimizer, _: model.users(*ttt.fetch((model.users, [1]))),
        lambda model, optimizer, folder: ttt.save(model, folder),
    ],
)
def test_the_next_use_raises_a_step_s_error_once(client, use, tmp_path):
    model = twins.remote_model(client)
    optimizer = ttt.RemoteOptimizer(model, blocking=False)
    (model.users([1]) * torch.nan).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    with pytest.raises(tt.InvalidArgumentError, match="users"):
        use(model, optimizer, tmp_path)
    use(model, optimizer, tmp_path)


@pytest.mark.usefixtures("slow_steps")
def test_closing_the_client_lets_a_step_finish(server, client):
    users = twins.remote_model(client).users.resource
    with tt.connect(server.address, container=users.container) as own:
        module = ttt.RemoteEmbedding(own.open_table("users"))
        module([1]).sum().backward()
        ttt.RemoteOptimizer(module, blocking=False).step()
    assert users.info().steps == 1


def step_and_exit(address, container, forks):
    if forks:
        process = multiprocessing.get_context("fork").Process
        child = process(target=step_and_exit, args=(address, container, False))
        child.start()
        child.join()
    before_steps(setattr, lambda: time.sleep(0.2))
    module = ttt.RemoteEmbedding(tt.connect(address, container=container).open_table("users"))
    module([1]).sum().backward()
    ttt.RemoteOptimizer(module, blocking=False).step()


def test_a_process_and_its_child_finish_their_steps_before_they_exit(server, client):
    users = twins.remote_model(client).users.resource
    run_function(step_and_exit, server.address, users.container, True, timeout=4 * PATIENCE)
    assert users.info().steps == 2
