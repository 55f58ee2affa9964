"""Each of a user's calls is one span, which has no key in it."""

import asyncio
import logging
import re
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable import aio
from tensortable._transport import background as threads
from tensortable_server import Server
from tests.support.processes import run_function, wait_until
from tests.support.proxy import Proxy, dead_address

SECRET = "alice@example.com"


@pytest.fixture
def trace():
    pytest.importorskip("opentelemetry.sdk")
    return pytest.importorskip("opentelemetry.trace")


@pytest.fixture
def table(client):
    table = client.create_table("t", key_dtype="str", value_dtype="float32", value_shape=2)
    table.insert(["a", "b"], np.ones((2, 2)))
    return table


@pytest.fixture
def spans(trace, table, monkeypatch):
    """Sets a provider after the client has connected. It gives the spans since it was last run."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # `set_tracer_provider` cannot be undone.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)

    def take():
        finished = exporter.get_finished_spans()
        exporter.clear()
        return finished

    return take


def summary(span):
    return span.name, span.attributes.get("tensortable.key_count")


def test_a_find_is_a_client_span_by_the_conventions(trace, spans, table, server, container):
    table.find([["a", "b"], ["c", "d"]], 0)
    (span,) = spans()
    assert (span.name, span.kind, span.status.is_ok) == ("find t", trace.SpanKind.CLIENT, True)
    assert span.attributes == {
        "db.system.name": "tensortable",
        "db.operation.name": "find",
        "db.namespace": container,
        "db.collection.name": "t",
        "server.address": "127.0.0.1",
        "server.port": int(server.address.rpartition(":")[2]),
        "tensortable.key_count": 4,
    }


def test_each_call_is_one_span_however_many_requests_it_makes(
    spans, client, table, container, tmp_path
):
    (vocabulary := tmp_path / "vocab.txt").write_text("x\ny\nz\n")
    vocab = client.load_table("vocab", vocabulary)
    mirror = vocab.mirror(tmp_path)
    mirror.find(["x"])
    mirror.refresh()
    with table.pin() as pinned:
        pinned.contains(["a"])
    table.top_k([1, 1], 1)
    table.save(tmp_path / "t.jsonl")
    table.remove([])
    client.create_embedding(None, np.ones((3, 2), "float32")).pool([[0, 1], [1, 2]])
    client.create_map(name="m").insert([1, 2, 3], 4)
    client.list_resources()
    assert list(map(summary, spans())) == [
        ("load_table vocab", 3),
        ("mirror vocab", None),
        ("refresh vocab", None),
        ("pin t", None),
        ("contains t", 1),
        ("top_k t", None),
        ("save t", None),
        ("remove t", 0),
        (f"create_embedding {container}", None),
        (f"pool {container}", 4),
        ("create_map m", None),
        ("insert m", 1),
        (f"list_resources {container}", None),
    ]


def test_a_composite_key_counts_as_one(spans, client):
    table = client.create_table("c", key_dtype={"a": "int64", "b": "str"}, value_dtype="int64")
    table.find({"a": [1, 2, 3], "b": ["x", "y", "z"]}, 0)
    assert summary(spans()[-1]) == ("find c", 3)


def test_a_maps_calls_on_many_entries_count_each_key(spans, client):
    cache = client.create_map("m")
    spans()
    cache.insert_many([[1, 2], [3, 4], [5, 6]], [1, 2, 3])
    cache.lookup_many(["a", "b"], None)
    cache.erase_many([])
    expected = [("insert_many m", 3), ("lookup_many m", 2), ("erase_many m", 0)]
    assert list(map(summary, spans())) == expected


def test_a_batch_names_what_its_steps_have_in_common(spans, client, table, container):
    words = client.create_embedding("w", np.ones((3, 2)), mutable=True, optimizer=tt.Sgd(0.1))
    spans()
    client.batch().find(table, ["a"]).find(table, ["a", "b"]).run()
    client.batch().find(table, ["a"]).apply_gradients(words, [0], [[1, 1]]).run()
    client.batch().lookup(words, [0]).run()
    assert [(*summary(it), it.attributes.get("db.operation.batch.size")) for it in spans()] == [
        ("BATCH find t", 3, 2),
        (f"BATCH {container}", 2, 2),
        ("lookup w", 1, None),
    ]


def test_a_retry_adds_no_span_and_no_keys(spans, server, container, background):
    with Proxy(server.address) as proxy, tt.connect(proxy.address, container=container) as client:
        table = client.open_table("t")
        spans()
        proxy.replies.hold()
        assigning = background(table.assign, ["a", "b", "c"], np.ones((3, 2)))
        proxy.replies.wait_until_holding()
        proxy.cut()
        assigning.result()
    (span,) = spans()
    assert (*summary(span), span.status.is_ok) == ("assign t", 3, True)


def test_a_read_whose_name_has_moved_counts_its_keys_once(spans, client, table):
    other = client.create_table(key_dtype="str", value_dtype="int64")
    client.publish({"t": other}, replace=True)
    spans()
    table.find(["a", "b"], 0)
    assert list(map(summary, spans())) == [("find t", 2)]


def test_a_submitted_batch_is_under_the_span_that_submitted_it(trace, spans, client, table):
    with trace.get_tracer("test").start_as_current_span("caller") as caller:
        future = client.batch().find(table, ["a"]).submit()
    future.result()
    (span,) = (each for each in spans() if each.name != "caller")
    assert (summary(span), span.parent) == (("find t", 1), caller.get_span_context())


def test_each_task_has_its_own_calls_under_its_own_span(trace, spans, server, container):
    async def serve(client, name):
        with trace.get_tracer("test").start_as_current_span(name):
            table = await client.open_table("t")
            await table.find(["a", "b"])
            await table.insert(["c"], [[1, 1]])
            await client.batch().find(table, ["a"]).find(table, ["b"]).run()
            await client.batch().find(table, ["a"]).submit()

    async def main():
        async with aio.connect(server.address, container=container) as client:
            await asyncio.gather(*(serve(client, name) for name in "xyz"))

    asyncio.run(main())
    finished = spans()
    callers = [span.context for span in finished if span.parent is None]
    calls = [("open_table t", None), ("find t", 2), ("insert t", 1), ("BATCH find t", 2)]
    assert [[summary(it) for it in finished if it.parent == caller] for caller in callers] == [
        [*calls, ("find t", 1)]
    ] * 3
    assert len(finished) == 18


def test_the_wait_for_a_thread_shows_even_if_the_call_is_never_sent(
    spans, server, container, monkeypatch
):
    monkeypatch.setattr(threads, "MAX_THREADS", 1)
    with Proxy(server.address) as proxy, tt.connect(proxy.address, container=container) as client:
        batch = client.batch().find(client.open_table("t"), ["a"])
        spans()
        proxy.replies.hold()
        batch.submit()
        proxy.replies.wait_until_holding()
        waiting, failed = batch.submit(), threading.Event()
        batch.submit(timeout=0.01).add_done_callback(lambda _: failed.set())
        failed.wait()
        freed_at = time.time_ns()
        proxy.replies.open()
        waiting.result()
    unsent, _, waited = spans()
    assert (unsent.name, unsent.attributes["error.type"]) == ("tensortable", "TIMED_OUT")
    assert waited.start_time < freed_at


@pytest.mark.parametrize("reason", ["KEY_NOT_FOUND", "BAD_NAME"])
def test_a_failure_shows_its_reason_and_not_its_message(trace, spans, client, table, reason):
    with pytest.raises(tt.TensorTableError, match=SECRET):
        table.find([SECRET]) if reason == "KEY_NOT_FOUND" else client.open_table([SECRET])
    (span,) = spans()
    assert span.status.status_code is trace.StatusCode.ERROR
    assert span.attributes["error.type"] == span.attributes["db.response.status_code"] == reason
    assert SECRET not in span.to_json()


def test_another_exception_shows_only_its_class(spans, table):
    with pytest.raises(TypeError, match=SECRET):
        table.remove(["a"], **{SECRET: 1})
    (span,) = spans()
    assert span.attributes["error.type"] == "TypeError"
    assert SECRET not in span.to_json()


def test_a_call_that_reaches_no_server_is_a_failed_span(spans):
    with (
        dead_address() as address,
        tt.connect(address, wait_for_ready=False) as client,
        pytest.raises(tt.UnavailableError),
    ):
        client.open_table("t")
    assert [span.attributes["error.type"] for span in spans()] == ["UNREACHABLE"]


@pytest.mark.parametrize("transport", ["direct", "grpc"])
def test_the_server_logs_each_call_with_the_ids_of_its_span(spans, transport, caplog):
    async def find(address):
        async with aio.connect(address, transport=transport) as client:
            await (await client.open_table("t")).find([1], 0)

    caplog.set_level(logging.INFO, "tensortable_server.monitoring.slow_calls")
    with Server(slow_call_seconds=0) as server:
        with tt.connect(server.address, transport=transport) as client:
            table = client.create_table("t", key_dtype="int64", value_dtype="int64")
            # This takes several frames.
            table.find(np.arange(500_000), 0)
        asyncio.run(find(server.address))
    assert re.findall(r"trace_id=(\w+) span_id=(\w+)", caplog.text) == [
        (f"{it.context.trace_id:032x}", f"{it.context.span_id:016x}") for it in spans()
    ]


def test_renewals_make_no_span_and_join_no_trace(spans, caplog):
    caplog.set_level(logging.INFO, "tensortable_server.monitoring.slow_calls")
    with (
        Server(slow_call_seconds=0, lease_seconds=0.4) as server,
        tt.connect(server.address) as client,
        client.create_map(),
    ):
        wait_until(lambda: "Leases/Renew" in caplog.text, "a renewal")
    renewal = re.search(r"Leases/Renew.*", caplog.text)
    assert "trace_id" not in renewal[0]
    assert [span.name for span in spans()] == ["create_map default"]


@pytest.mark.parametrize("transport", ["direct", "grpc"])
def test_stock_grpc_instrumentation_adds_no_span(spans, transport):
    stock = pytest.importorskip("opentelemetry.instrumentation.grpc")
    instrumentors = [stock.GrpcInstrumentorClient(), stock.GrpcAioInstrumentorServer()]
    for each in instrumentors:
        each.instrument()
    try:
        with Server() as server, tt.connect(server.address, transport=transport) as client:
            client.list_containers(timeout=5)
    finally:
        for each in instrumentors:
            each.uninstrument()
    assert [(it.name, it.status.is_ok) for it in spans()] == [("list_containers default", True)]


def test_the_standard_variable_turns_the_spans_off(spans, table, monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "redis, tensortable")
    assert table.find(["a"]).tolist() == [[1, 1]]
    assert not spans()


def use_without_a_provider_and_then_run_the_sample(address):
    with tt.connect(address) as client:
        table = client.create_table(key_dtype="int64", value_dtype="int64")
        client.batch().find(table, [1], 0).submit().result()
        assert "opentelemetry" not in sys.modules
        import opentelemetry.trace  # noqa: F401

        client.batch().find(table, [1], 0).submit().result()
        assert "tensortable._spans" not in sys.modules
    page = (Path(__file__).parents[2] / "docs/tracing.md").read_text("utf-8")
    exec(page.split("```python\n")[1].split("```")[0], {})


def test_nothing_is_imported_until_there_is_a_provider_as_in_the_docs(trace, monkeypatch):
    with Server() as server:
        monkeypatch.setenv("TENSORTABLE_ADDRESS", server.address)
        output, _ = run_function(use_without_a_provider_and_then_run_the_sample, server.address)
    names = re.findall(r'"name": "(.*)"', output)
    assert names == ["create_table scores", "find scores", "rank"]
