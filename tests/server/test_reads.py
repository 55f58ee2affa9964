"""The one handler of reads: what a warm call runs, what is kept between calls, and what is not."""

import asyncio
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
import tensortable_server
from tensortable_core.kernels.table import TableContents
from tensortable_core.limits import MAX_MESSAGE_FIELDS
from tensortable_core.proto.batches_pb2 import BatchRequest, Step
from tensortable_core.proto.leases_pb2 import AddPinsRequest, GrantRequest, RemovePinsRequest
from tensortable_core.proto.resource_pb2 import Pin, Ref
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.wire.fields import field_header, tag
from tensortable_server import Server, work
from tensortable_server.calls import reads
from tests.support.plain import Stubs, array_of, tensor
from tests.support.tokens import Guarded

SERVER_FOLDER = Path(tensortable_server.__file__).parent


@contextmanager
def server_files_run():
    """Gives the set of the server's files in which its loop runs Python code."""
    files = set()

    def note(frame, event, argument):
        if event == "call" and (path := Path(frame.f_code.co_filename)).is_relative_to(
            SERVER_FOLDER
        ):
            files.add(path.relative_to(SERVER_FOLDER).as_posix())

    async def profile(function):
        sys.setprofile(function)

    asyncio.run_coroutine_threadsafe(profile(note), work.shared_loop()).result()
    try:
        yield files
    finally:
        asyncio.run_coroutine_threadsafe(profile(None), work.shared_loop()).result()


@pytest.fixture
def caches(monkeypatch):
    """The shape caches of the servers that the test starts."""
    made, make = [], reads._ShapeCache
    monkeypatch.setattr(reads, "_ShapeCache", lambda: made.append(make()) or made[-1])
    return made


@pytest.fixture
def own(caches):
    """The stubs and the shape cache of a new server, whose table "t" has 1 as 10."""
    with Server() as server, tt.connect(server.address) as client, Stubs(server.address) as stubs:
        client.create_table("t", key_dtype="int64", value_dtype="float32").insert([1], [10])
        yield stubs, caches[0]


def find(keys, default=None, **options):
    defaults = [] if default is None else [tensor(default, "float32")]
    return FindRequest(**{"table": Ref(name="t"), **options}, keys=tensor(keys), defaults=defaults)


def values_of(response):
    return array_of(response.values[0]).tolist()


FORMS = {
    "plain": ("StreamFind", lambda n: find([1])),
    "mask": ("StreamFind", lambda n: find([1, 2], 0, with_mask=True)),
    "any_count": ("StreamFind", lambda n: find([1] * n)),
    "batch_of_one": ("RunBatch", lambda n: BatchRequest(steps=[Step(find=find([1]))])),
}


@pytest.mark.parametrize(("name", "request_of"), FORMS.values(), ids=FORMS)
def test_a_warm_small_find_runs_five_of_the_servers_files(own, name, request_of):
    stubs, _ = own
    assert stubs.outcome(name, request_of(1), tunnelled=True).code == "OK"
    with server_files_run() as files:
        assert stubs.outcome(name, request_of(2), tunnelled=True).code == "OK"
    # Opening the stream makes a caller, and other tests' leases are swept on the same loop.
    timers = {"catalog/leases.py", "catalog/uptime.py"}
    assert files - timers - {"access/callers.py"} == {
        "transport/streams.py",
        "transport/tunnel.py",
        "transport/dispatcher.py",
        "calls/reads.py",
        "catalog/catalog.py",
    }


def test_one_shape_serves_every_method_and_any_keys(own):
    stubs, cache = own
    assert values_of(stubs.Find(find([[1], [2]], 7))) == [[10], [7]]
    (shape,) = cache.shapes.values()
    assert values_of(next(stubs.StreamFind(find([2, 2, 1], 7)))) == [7, 7, 10]
    (response,) = stubs.RunBatch(BatchRequest(steps=[Step(find=find([2], 7))]))
    assert array_of(response.tensors[0]).tolist() == [7]
    assert [each is shape for each in cache.shapes.values()] == [True]


def test_a_kept_shape_does_not_keep_its_request(own):
    stubs, cache = own
    stubs.Find(find(np.arange(100_000), 7))
    ((key, shape),) = cache.shapes.items()
    owner = shape.request.required("defaults")
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    assert owner is key[1]
    assert len(owner) < 100


def test_a_large_default_for_each_key_is_used_and_not_kept(own):
    stubs, cache = own
    keys = np.arange(20_000)
    assert values_of(stubs.Find(find(keys, -keys))) == [0, 10, *(-keys[2:]).tolist()]
    assert not cache.shapes


@pytest.mark.parametrize("limit", [("_MAX_CACHED_SHAPES", 3), ("_MAX_CACHED_BYTES", 2000)])
def test_the_cache_is_bounded(own, monkeypatch, limit):
    stubs, cache = own
    monkeypatch.setattr(reads, *limit)
    for default in [*range(10), *range(10)]:
        assert values_of(stubs.Find(find([1, 2], default))) == [10, default]
    assert len(cache.shapes) == 3
    assert cache.nbytes == sum(shape.nbytes for shape in cache.shapes.values())


def test_a_kept_shape_is_checked_again_when_its_name_has_another_spec(client, table, stubs, ref):
    request = find([1, 3], 7, table=ref("t"))
    assert values_of(stubs.Find(request)) == [10, 7]
    client.publish({"t": client.create_table(None, key_dtype="int64", value_dtype="int64")})
    assert stubs.refusal("Find", request).reason == "BAD_DTYPE"
    client.publish({"t": client.create_embedding(None, np.eye(2))}, replace=True)
    assert stubs.refusal("Find", request).reason == "WRONG_KIND"


def test_the_container_that_the_guard_finds_for_a_pin_is_not_kept(tmp_path):
    with Guarded(tmp_path) as guarded:
        token = guarded.token({"*": "write"})
        stubs = guarded.stubs(token)
        pin = Pin(lease=stubs.Grant(GrantRequest()).id, number=1)
        for container, value in (("a", 1), ("b", 2)):
            client = guarded.client(token, container)
            client.create_table("t", key_dtype="int64", value_dtype="float32").insert([1], [value])
            stubs.AddPins(
                AddPinsRequest(resources=[Ref(container=container, name="t")], pins=[pin])
            )
            for _ in range(2):
                assert values_of(stubs.Find(find([1], table=Ref(pin=pin)))) == [value]
            stubs.RemovePins(RemovePinsRequest(pins=[pin]))


@pytest.mark.parametrize("initializer", [None, tt.Normal(1, seed=0)])
def test_a_find_with_missing_keys_probes_once(client, stubs, ref, monkeypatch, initializer):
    client.create_table("t", key_dtype="int64", value_dtype="float32", initializer=initializer)
    probes, locate = [], TableContents.locate
    monkeypatch.setattr(TableContents, "locate", lambda *given: probes.append(1) or locate(*given))
    for count in (1, 2):
        outcome = stubs.outcome("StreamFind", find([5], table=ref("t")), tunnelled=True)
        assert (outcome.code, len(probes)) == ("OK" if initializer else "NOT_FOUND", count)


def test_the_steps_of_a_batch_share_the_limit_on_fields(own):
    stubs, _ = own
    call = find([1]).SerializeToString() + bytes([tag(14, 0), 0]) * (MAX_MESSAGE_FIELDS // 2)
    step = field_header(tag(Step.FIND_FIELD_NUMBER), len(call)) + call
    batch = field_header(tag(BatchRequest.STEPS_FIELD_NUMBER), len(step)) + step
    assert stubs.outcome("RunBatch", batch).code == "OK"
    assert stubs.refusal("RunBatch", 2 * batch).reason == "OVER_LIMIT"


def test_a_step_without_exactly_one_call_is_refused_under_its_number(own):
    stubs, _ = own
    one = Step(number=7, find=find([1])).SerializeToString()
    for count, step in ((0, Step(number=7).SerializeToString()), (2, one + one)):
        batch = field_header(tag(BatchRequest.STEPS_FIELD_NUMBER), len(step)) + step
        refusal = stubs.refusal("RunBatch", batch)
        assert refusal.reason == "BAD_MESSAGE"
        assert refusal.message.startswith("step 7 of the batch")
        assert refusal.message.endswith(f"got {count}")
