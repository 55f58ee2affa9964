"""The server logs slow calls with their resources and traces, and never a key."""

import json
import logging
import math

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.proto.tunnel_pb2 import Frame
from tensortable_server import Server
from tensortable_server.monitoring import slow_calls
from tensortable_server.monitoring.logs import JsonFormatter
from tests.support.plain import RPCS, Stubs, path_of, tensor

TRACE, SPAN = "12" * 16, "ab" * 8
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"
FIND = FindRequest(table=Ref(name="absent"), keys=tensor([1]))


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, slow_calls.__name__)
    return caplog


@pytest.fixture
def server():
    """Every call is slow to it."""
    with Server(slow_call_seconds=0) as running:
        yield running


@pytest.fixture
def stubs(server):
    with Stubs(server.address) as connected:
        yield connected


def fields_in(log):
    return [json.loads(JsonFormatter().format(record)) for record in log.records]


def test_a_line_has_the_method_the_resource_and_the_time_but_no_key(log, server):
    with tt.connect(server.address) as client, pytest.raises(tt.NotFoundError, match="secret"):
        client.create_table("a\nb", key_dtype="str", value_dtype="int64").find(["secret"])
    server.stop()
    line = fields_in(log)[1]
    assert line["resource"] == r"resource 'a\nb' in container 'default'"
    assert line["message"].startswith("slow call: Tables/StreamFind took ")
    assert line["message"].endswith(f" s on {line['resource']}")
    assert line["seconds"] > 0
    assert "secret" not in str(line)


def test_a_batch_names_its_first_few_resources(log, server):
    with tt.connect(server.address) as client:
        batch = client.batch()
        for name in "abcde":
            table = client.create_table(name, key_dtype="int64", value_dtype="int64")
            batch.find(table, [1], 0).find(table, [2], 0)
        batch.run()
    server.stop()
    named = ", ".join(f"resource '{name}' in container 'default'" for name in "abc")
    assert fields_in(log)[5]["resource"] == f"{named} and 2 more"


@pytest.mark.parametrize(
    ("sent", "is_valid"),
    [
        (TRACEPARENT, True),
        (f"01-{TRACE}-{SPAN}-01-more", True),
        (f"00-{'0' * 32}-{SPAN}-01", False),
        (f"00-{TRACE}-{SPAN}", False),
        ("INFO stopped", False),
    ],
)
def test_a_context_comes_in_metadata_or_in_a_frame(log, server, stubs, sent, is_valid):
    path, request = path_of(RPCS["Find"]), FIND.SerializeToString()
    stubs.channel.unary_unary(path).future(request, metadata=[("traceparent", sent)]).exception()
    frame = Frame(method=path, last=True, payload=request, traceparent=sent)
    assert stubs.complete("Exchange", frame)[0].failure.reason == "RESOURCE_NOT_FOUND"
    ids = [(line.get("trace_id"), line.get("span_id")) for line in fields_in(log)]
    assert ids == [(TRACE, SPAN) if is_valid else (None, None)] * 2
    assert (f" trace_id={TRACE} span_id={SPAN}" in log.text) == is_valid


def test_every_call_that_its_client_does_not_pace_can_be_logged(log, stubs, monkeypatch):
    monkeypatch.setattr(slow_calls, "_PERIOD_SECONDS", 0)
    for name in RPCS.keys() - {"Exchange", "OpenInstant"}:
        assert stubs.outcome(name, b"").code not in ("INTERNAL", "UNKNOWN")
    logged = {line["method"].split("/")[1] for line in fields_in(log)}
    assert {"Find", "RunBatch", "Insert", "Publish", "Copy"} <= logged
    assert not {"Scan", "Backup", "CreateTable", "Assign"} & logged


def test_lines_are_bounded_and_the_next_says_how_many_were_left_out(log, stubs, monkeypatch):
    monkeypatch.setattr(slow_calls, "monotonic", lambda: 0)
    for _ in range(25):
        stubs.refusal("Find", FIND)
    assert len(log.records) == 10
    monkeypatch.setattr(slow_calls, "monotonic", lambda: 10)
    for _ in range(2):
        stubs.refusal("Find", FIND)
    assert [line.get("not_logged") for line in fields_in(log)[10:]] == [15, None]
    assert "(15 earlier slow calls were not logged)" in log.text


def test_a_quicker_call_is_not_logged(log):
    with Server(slow_call_seconds=600) as server, tt.connect(server.address) as client:
        client.create_embedding("e", np.ones((2, 2))).lookup([0])
    assert not log.records


@pytest.mark.parametrize("seconds", [-1, math.nan])
def test_the_threshold_must_not_be_negative(seconds):
    with pytest.raises(tt.InvalidArgumentError, match="slow_call_seconds must be 0 or more"):
        Server(slow_call_seconds=seconds)
