"""TopK as a plain call, and a search among other calls."""

import threading
import weakref
from concurrent.futures import wait

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.kernels.sweeps import Sweep
from tensortable_core.proto.rows_pb2 import TopKRequest
from tensortable_server import Server
from tests.server.test_long_writes import Pauses
from tests.support.plain import array_of, tensor
from tests.support.processes import PATIENCE, wait_until

# Enough for a search to run in threads, and to rank its candidates before its last block.
ROWS, QUERIES = 12_000, np.ones((64, 1), np.float32)


@pytest.fixture
def items(client):
    table = client.create_table(key_dtype="int64", value_dtype="float32", value_shape=1)
    table.insert(np.arange(ROWS), -np.arange(ROWS, dtype=np.float32)[:, None])
    return table


@pytest.fixture
def paused(monkeypatch):
    """Holds the first search when it first ranks its candidates, until `go` is set."""
    reached, go, rank = threading.Event(), threading.Event(), Sweep.rank

    def held(sweep):
        if not reached.is_set():
            reached.set()
            assert go.wait(PATIENCE)
        rank(sweep)

    monkeypatch.setattr(Sweep, "rank", held)
    monkeypatch.setattr("tensortable_core.kernels.sweeps._WAITING_BLOCKS", 1e-9)
    yield reached, go
    go.set()


def test_a_plain_call_gets_flat_arrays_and_their_offsets(stubs, ref, embedding):
    answer = stubs.TopK(
        TopKRequest(
            resource=ref("e"),
            queries=tensor([[1, 0], [-1, 0]], "float32"),
            k=2,
            exclude=tensor([0, 2], "int32"),
            exclude_offsets=tensor([0, 0, 2]),
        )
    )
    found = [array_of(each).tolist() for each in (answer.keys, answer.scores, answer.offsets)]
    assert found == [[2, 1, 1], [4, 2, -2], [0, 2, 3]]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"k": 0}, "BAD_ARGUMENT"),
        ({"metric": 9}, "BAD_ARGUMENT"),
        ({"queries": None}, "BAD_MESSAGE"),
        ({"queries": tensor([1, 2], "float64")}, "BAD_DTYPE"),
        ({"queries": tensor([1, np.inf], "float32")}, "BAD_VALUE"),
        ({"exclude": tensor(["a"], "str")}, "BAD_DTYPE"),
        ({"exclude": tensor([1]), "exclude_offsets": tensor([0, 2])}, "BAD_ARGUMENT"),
        ({"exclude": tensor([1]), "exclude_offsets": tensor([0, 0, 1])}, "BAD_SHAPE"),
    ],
)
def test_a_bad_request_is_refused(stubs, ref, embedding, change, reason):
    fields = {"resource": ref("e"), "queries": tensor([1, 2], "float32"), "k": 1} | change
    assert stubs.refusal("TopK", TopKRequest(**fields)).reason == reason


def test_a_key_that_moves_to_a_later_row_meanwhile_comes_once(items, paused, background):
    reached, go = paused
    searching = background(items.top_k, QUERIES, 3, exclude=[1])
    assert reached.wait(PATIENCE)
    items.remove([0, 1, ROWS - 2, ROWS - 1])
    items.insert([0, 1], [[5], [4]])
    assert items.find([0]).tolist() == [[5]]
    go.set()
    keys, scores = searching.result()
    assert (keys[0].tolist(), scores[0].tolist()) == ([0, 2, 3], [5, -2, -3])


def test_a_search_goes_on_with_the_rows_that_an_assign_replaced(items, paused, background):
    reached, go = paused
    searching = background(items.top_k, -QUERIES, 1)
    assert reached.wait(PATIENCE)
    items.assign([7], [[0]])
    go.set()
    assert searching.result()[0][0].tolist() == [ROWS - 1]


def test_a_search_stops_when_its_call_times_out(items, monkeypatch):
    sweeps = weakref.WeakSet()

    def step(sweep):
        """It gets nowhere, so the search would never end by itself."""
        sweeps.add(sweep)

    monkeypatch.setattr(Sweep, "step", step)
    with pytest.raises(tt.DeadlineExceededError):
        items.top_k(QUERIES, 1, timeout=0.2)
    wait_until(lambda: not sweeps, "the end of the search")


def test_a_search_waits_for_a_long_write_and_leaves_the_threads_to_others(
    items, monkeypatch, background
):
    other, waiting = items.copy(), []

    def between_steps():
        if not waiting:
            waiting.extend(background(items.top_k, QUERIES, 1) for _ in range(4))
            assert not wait(waiting, 0.1).done
            assert other.top_k(QUERIES, 1, timeout=PATIENCE)[0][0].tolist() == [0]

    keys = np.arange(200)
    Pauses(monkeypatch).during(lambda: items.insert(keys, keys[:, None] + 1.0), between_steps)
    assert [each.result()[0][0].tolist() for each in waiting] == [[199]] * 4


def test_a_step_that_fails_fails_its_search_even_if_it_is_slow(items, monkeypatch):
    def step(sweep):
        threading.Event().wait(0.05)
        raise MemoryError

    monkeypatch.setattr(Sweep, "step", step)
    with pytest.raises(tt.ResourceExhaustedError, match="out of memory"):
        items.top_k(QUERIES, 1, timeout=PATIENCE)


def test_a_search_that_the_memory_limit_has_no_room_for_is_refused():
    with Server(memory_limit="16MiB") as server, tt.connect(server.address) as client:
        embedding = client.create_embedding("e", np.ones((4096, 1), np.float32))
        with pytest.raises(tt.ResourceExhaustedError, match="working memory"):
            embedding.top_k(np.ones((1024, 1)), 4096)
