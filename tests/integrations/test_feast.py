"""The online store under the real Feast, beside Feast's Redis store on Valkey."""

import asyncio
import decimal
import inspect
import re
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import tensortable as tt
from benchmarks.roster import valkey_program
from tests.client.frameworks.conftest import calls  # noqa: F401
from tests.examples.test_docs import ROOT
from tests.support.cluster import free_port
from tests.support.processes import wait_until
from tests.support.tokens import Guarded

feast = pytest.importorskip("feast")
pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

from click.testing import CliRunner  # noqa: E402
from feast import Entity, FeatureService, FeatureView, Field, ValueType, types  # noqa: E402
from feast.cli.cli import cli  # noqa: E402
from feast.infra.offline_stores.dask import DaskOfflineStore  # noqa: E402
from feast.on_demand_feature_view import on_demand_feature_view  # noqa: E402
from feast.protos.feast.serving.ServingService_pb2 import FieldStatus  # noqa: E402
from feast.protos.feast.types.EntityKey_pb2 import EntityKey  # noqa: E402
from feast.protos.feast.types.Value_pb2 import Value  # noqa: E402

from tensortable.feast import TensorTableEngine, TensorTableOnlineStore  # noqa: E402

TYPE = "tensortable.feast.TensorTableOnlineStore"
ENGINE = "tensortable.feast.TensorTableEngine"
NOW = datetime.now(UTC).replace(microsecond=250_000)
HOUR = timedelta(hours=1)
USER = Entity(name="user", value_type=ValueType.INT64)
SHOP = Entity(name="shop", value_type=ValueType.STRING)


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    if not (program := valkey_program()):
        pytest.skip("needs valkey-server on the PATH")
    folder, port = tmp_path_factory.mktemp("valkey"), str(free_port())
    log = folder / "log"
    log.touch()
    command = [program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--logfile", log]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            wait_until(lambda: "Ready to accept" in log.read_text())
            yield {"type": "redis", "connection_string": f"127.0.0.1:{port}"}
        finally:
            process.kill()


def feature_store(registry, project, online_store, *, versioning=False, engine="local"):
    config = feast.RepoConfig(
        project=project,
        provider="local",
        registry={"path": str(registry), "enable_online_feature_view_versioning": versioning},
        online_store=online_store,
        batch_engine=engine,
        entity_key_serialization_version=3,
    )
    return feast.FeatureStore(config=config)


class Both:
    """Makes each call on our store and on the Redis store."""

    def __init__(self, folder, ours, redis, engine="local", **options):
        self.folder, self.project = folder, f"p{uuid.uuid4().hex}"
        self.ours = feature_store(folder / "ours.db", self.project, ours, engine=engine, **options)
        self.redis = feature_store(folder / "redis.db", self.project, redis, **options)

    def __getattr__(self, method):
        stores = (self.ours, self.redis)
        return lambda *given, **named: [getattr(it, method)(*given, **named) for it in stores]

    def view(self, name, features, entities=(USER,), **options):
        path = str(self.folder / f"{name}.parquet")
        fields = features | {it.join_key: types.from_value_type(it.value_type) for it in entities}
        return FeatureView(
            name=name,
            entities=list(entities),
            schema=[Field(name=field, dtype=dtype) for field, dtype in fields.items()],
            source=feast.FileSource(name=name, path=path, timestamp_field="seen"),
            **options,
        )

    def write(self, name, seen=NOW, **columns):
        self.write_to_online_store(name, pd.DataFrame({**columns, "seen": seen}))

    def answer(self, features, entities, **options):
        """Our answer, once it is found to be Redis's in all but the status of a missing row."""
        ours, theirs = self.get_online_features(features, entities, **options)
        for vector in theirs.proto.results[len(entities) :]:
            is_stored = any(it.seconds for it in vector.event_timestamps)
            for row, time in enumerate(vector.event_timestamps):
                if is_stored and not time.seconds:
                    vector.statuses[row] = FieldStatus.NOT_FOUND
        assert ours.proto == theirs.proto
        return ours


@pytest.fixture
def ours(server, container):
    return {"type": TYPE, "address": server.address, "container": container}


@pytest.fixture
def both(tmp_path, ours, valkey, client):
    return Both(tmp_path, ours, valkey)


def names_in(client):
    return [info.name.split(":")[2] for info in client.list_resources()]


def statuses(answer, column=-1):
    return [FieldStatus.Name(status) for status in answer.proto.results[column].statuses]


def user_key(user):
    return EntityKey(join_keys=["user"], entity_values=[Value(int64_val=user)])


def test_the_manual_s_sample_runs(run_page, server, tmp_path, client):
    [settings] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/feast.md").read_text(), re.S)
    assert "127.0.0.1:7433" in settings
    (tmp_path / "feature_store.yaml").write_text(settings.replace("127.0.0.1:7433", server.address))
    run_page("feast.md")
    assert client.open_table("feast:shop:scores").size() == 2


@pytest.mark.parametrize("kind", [TensorTableOnlineStore, TensorTableEngine])
def test_each_method_overrides_one_of_feast_s_with_the_same_parameters(kind):
    for name, method in vars(kind).items():
        if inspect.isfunction(method) and name not in ("__init__", "_connected", "write_runs"):
            theirs = getattr(kind.__base__, name)
            assert inspect.iscoroutinefunction(method) == inspect.iscoroutinefunction(theirs)
            # An async method hands its arguments to the blocking one.
            blocking = getattr(kind, name.removesuffix("_async"))
            assert [*inspect.signature(blocking).parameters] == [
                *inspect.signature(theirs).parameters
            ]


def examples_of_every_type():
    """A Feast type and a value for each."""
    one, two = (str(uuid.uuid1(0, number)) for number in (1, 2))
    scalars = {
        types.Bytes: [b"\0\xff", b""],
        types.String: ["é", ""],
        types.Int32: [-(2**31), 0],
        types.Int64: [2**53, 0],
        types.Float32: [0.5, 0.0],
        types.Float64: [float("inf"), 0.0],
        types.Bool: [True, False],
        types.UnixTimestamp: [NOW, NOW - HOUR],
        types.Uuid: [one, two],
        types.TimeUuid: [one, two],
        types.Decimal: [decimal.Decimal("1.25"), decimal.Decimal("-0.50")],
    }
    for dtype, values in scalars.items():
        yield dtype, values
        yield types.Array(dtype), [values, []]
        yield types.Set(dtype), [values, values[:1]]
    record, objects = types.Struct({"a": types.Int64}), [{"a": 1}, {"a": 2}]
    for dtype, values in ((types.Map, objects), (record, objects), (types.Json, ["[1]", "{}"])):
        yield dtype, values
        yield types.Array(dtype), [values, values[:1]]
    yield types.PdfBytes, [b"%PDF" * 50_000, b""]
    yield types.ImageBytes, [b"GIF89a", b""]
    yield types.ScalarMap, [{1: 2}, {3: 4}]
    yield types.ZonedTimestamp, [it.astimezone(ZoneInfo("Asia/Tokyo")) for it in (NOW, NOW - HOUR)]
    yield types.Array(types.Array(types.Int64)), [[[1, 2], [3]], [[4]]]
    yield types.Set(types.Array(types.Int64)), [[[1, 2], [3]], [[4]]]


def test_every_type_of_value_comes_back_as_from_redis(both):
    examples = {it[0].to_value_type().name.lower(): it for it in examples_of_every_type()}
    assert set(examples) == {kind.name.lower() for kind in ValueType} - {"unknown", "null"}
    both.apply([USER, both.view("v", {name: dtype for name, (dtype, _) in examples.items()})])
    columns = {name: pd.Series([*it[1], None], dtype=object) for name, it in examples.items()}
    both.write("v", user=[1, 2, 3], **columns)
    answer = both.answer([f"v:{name}" for name in examples], {"user": [2, 4, 1, 3, 2]})
    for vector in answer.proto.results[1:]:
        assert [bool(it.WhichOneof("val")) for it in vector.values][1:3] == [False, True]
    assert answer.to_dict()["int32"] == [0, None, -(2**31), None, 0]
    assert statuses(answer) == ["PRESENT", "NOT_FOUND", "PRESENT", "PRESENT", "PRESENT"]


@pytest.mark.parametrize("engine", ["local", ENGINE])
def test_every_type_that_parquet_holds_is_materialized_as_into_redis(
    tmp_path, ours, valkey, engine
):
    both = Both(tmp_path, ours, valkey, engine)
    examples = {it[0].to_value_type().name.lower(): it for it in examples_of_every_type()}
    # Feast cannot materialize these from Parquet into any store.
    del examples["scalar_map"], examples["map_list"], examples["struct_list"]
    examples |= {
        "narrowed": (types.Float32, [0.1, float("nan")]),
        "widened": (types.Float64, [1, 2]),
        "negative": (types.Int64, [-1, -(2**40)]),
    }
    columns = {name: pa.array([*values, None]) for name, (_, values) in examples.items()}
    nanoseconds = pd.Timestamp(NOW).value + 1999
    seen = pa.array([nanoseconds] * 3, pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"user": [1, 2, 3], "seen": seen, **columns}), tmp_path / "v.parquet")
    both.apply([USER, both.view("v", {name: dtype for name, (dtype, _) in examples.items()})])
    both.materialize(NOW - HOUR, NOW + HOUR)
    answer = both.answer([f"v:{name}" for name in examples], {"user": [1, 2, 3, 4]}).to_dict()
    assert answer["narrowed"] == [pytest.approx(0.1), None, None, None]
    assert answer["string"] == ["é", "", None, None]


def test_the_engine_also_writes_offline_and_reports_what_fails(
    tmp_path, ours, valkey, client, monkeypatch
):
    # Feast's file store reads columns in the order of a set, and then insists on the file's order.
    def write_in_order(table, **given):
        write(table=table.select(["user", "n", "seen"]), **given)

    write = DaskOfflineStore.offline_write_batch
    monkeypatch.setattr(DaskOfflineStore, "offline_write_batch", staticmethod(write_in_order))
    store = feature_store(tmp_path / "r.db", "p", ours, engine=ENGINE)
    view = Both(tmp_path, ours, valkey).view("v", {"n": types.Int32}, online=True, offline=True)
    path = tmp_path / "v.parquet"
    pd.DataFrame({"user": [1], "n": [2**31], "seen": NOW}).to_parquet(path)
    store.apply([USER, view])
    with pytest.raises(ValueError, match="out of range"):
        store.materialize(NOW - HOUR, NOW + HOUR)
    assert client.open_table("feast:p:v").size() == 0
    pd.DataFrame({"user": [1], "n": [2], "seen": NOW}).to_parquet(path)
    store.materialize(NOW - HOUR, NOW + HOUR)
    assert store.get_online_features(["v:n"], {"user": [1]}).to_dict()["n"] == [2]
    assert len(pq.read_table(path)) == 2
    with pytest.raises(tt.InvalidArgumentError, match="TensorTableOnlineStore"):
        feature_store(tmp_path / "r.db", "p", valkey, engine=ENGINE).apply([USER])


@pytest.mark.parametrize(("shards", "engine"), [(1, "local"), (2, ENGINE)])
def test_all_of_a_request_s_views_are_materialized_and_then_read_in_one_call(
    tmp_path,
    ours,
    valkey,
    request,
    calls,  # noqa: F811
    shards,
    engine,
):
    if shards > 1:
        ours |= {"address": request.getfixturevalue("nodes").address, "shards": shards}
    both = Both(tmp_path, ours, valkey, engine)
    users = both.view("users", {"age": types.Int64}, ttl=3 * HOUR)
    visits = both.view("visits", {"count": types.Int64}, (USER, SHOP))
    totals = both.view("totals", {"sales": types.Float64}, ())
    frames = {
        "users": {
            "user": [1, 1, 2],
            "age": [31, 30, 40],
            "seen": [NOW, NOW - HOUR, NOW - 4 * HOUR],
        },
        "visits": {"user": [1, 11], "shop": ["11", "1"], "count": [5, 6], "seen": NOW},
        "totals": {"sales": [9.5], "seen": NOW},
    }
    for name, columns in frames.items():
        pd.DataFrame(columns).to_parquet(tmp_path / f"{name}.parquet")
    friends = users.with_name("friends").with_join_key_map({"user": "friend"})
    # Feast cannot compare a service in which only some views have aliases.
    named = [view.with_name(view.name) for view in (visits, totals, users)]
    service = FeatureService(name="all", features=[friends, *named])
    both.apply([USER, SHOP, users, visits, totals, service])
    both.materialize(NOW - 9 * HOUR, NOW + HOUR)
    entities = {"user": [2, 1, 11, 1], "shop": ["1", "11", "1", "1"], "friend": [1, 2, 3, 1]}
    options = {"full_feature_names": True, "include_feature_view_version_metadata": True}
    calls.clear()
    answer = both.answer(service, entities, **options)
    assert len(calls) == 1
    assert answer.to_dict() == entities | {
        "users__age": [40, 31, None, 31],
        "friends__age": [31, 40, None, 31],
        "visits__count": [None, 5, 6, None],
        "totals__sales": [9.5] * 4,
    }
    column = list(answer.proto.metadata.feature_names.val).index("users__age")
    assert statuses(answer, column) == ["OUTSIDE_MAX_AGE", "PRESENT", "NOT_FOUND", "PRESENT"]
    later = asyncio.run(both.ours.get_online_features_async(service, entities, **options))
    assert later.proto == answer.proto


def test_the_newest_event_wins_within_a_write_and_between_writes(both):
    both.apply([USER, both.view("v", {"n": types.Int64})])
    tick, tokyo = timedelta(microseconds=1), ZoneInfo("Asia/Tokyo")
    both.write("v", [NOW, NOW - tick, NOW - tick, NOW], user=[1, 1, 2, 2], n=[1, 2, 3, 4])
    both.write("v", (NOW - tick).astimezone(tokyo), user=[1, 3], n=[5, 6])
    both.write("v", (NOW + tick).replace(tzinfo=None), user=[2, 4], n=[None, 7])
    assert both.answer(["v:n"], {"user": [1, 2, 3]}).to_dict()["n"] == [1, None, 6]


def test_a_write_at_the_same_time_applies_although_redis_ignores_it(both):
    both.apply([USER, both.view("v", {"n": types.Int64})])
    both.write("v", user=[1], n=[1])
    both.write("v", user=[1], n=[2])
    answers = both.get_online_features(["v:n"], {"user": [1]})
    assert [answer.to_dict()["n"] for answer in answers] == [[2], [1]]


def test_a_view_may_gain_lose_and_retype_features(both):
    both.apply([USER, both.view("v", {"kept": types.Int64, "retyped": types.Int64})])
    both.write("v", user=[1, 2], kept=[1, 2], retyped=[3, 4])
    changed = {"added": types.Bool, "kept": types.Int64, "retyped": types.String}
    both.apply([both.view("v", changed)])
    both.write("v", NOW + HOUR, user=[2], added=[True], kept=[5], retyped=["six"])
    answer = both.answer([f"v:{name}" for name in changed], {"user": [1, 2]}).to_dict()
    assert answer == {"user": [1, 2], "added": [None, True], "kept": [1, 5], "retyped": [3, "six"]}
    both.apply([both.view("v", {"added": types.Bool})])
    both.write("v", NOW + 2 * HOUR, user=[1], added=[False])
    assert both.answer(["v:added"], {"user": [1, 2]}).to_dict()["added"] == [False, True]


def test_a_running_server_of_features_follows_another_process_s_changes(both, ours):
    def read(*features):
        [(_, values)] = reader.online_read(both.ours.config, view, [user_key(1)], list(features))
        return values and [values[feature].int64_val for feature in features]

    reader, view = TensorTableOnlineStore(), both.view("v", {"a": types.Int64})
    assert read("a") is None
    both.apply([USER, view])
    both.write("v", user=[1], a=[1])
    assert read("a", "b") == [1, 0]
    both.apply([both.view("v", {"a": types.Int64, "b": types.Int64})])
    both.write("v", user=[1], a=[1], b=[2])
    assert read("a") == [1]
    assert read("a", "b") == [1, 2]
    both.apply([both.view("v", dict.fromkeys("abc", types.Int64))])
    written = (user_key(1), {"a": Value(int64_val=5)}, NOW, None)
    reader.online_write_batch(both.ours.config, view, [written], None)
    assert read("a", "b", "c") == [5, 2, 0]
    both.apply([], objects_to_delete=[view], partial=False)
    both.apply([view])
    both.write("v", user=[1], a=[3])
    assert read("a", "b") == [3, 0]
    both.apply([], objects_to_delete=[view], partial=False)
    assert read("a") is None
    asyncio.run(reader.close())


def test_workers_that_first_write_a_view_at_the_same_time_share_one_table(both):
    def write(user):
        row = (user_key(user), {f"f{user % 3}": Value(int64_val=user)}, NOW, None)
        TensorTableOnlineStore().online_write_batch(config, view, [row], None)

    config, view = both.ours.config, both.view("v", {f"f{n}": types.Int64 for n in range(3)})
    with ThreadPoolExecutor(6) as workers:
        list(workers.map(write, range(12)))
    rows = TensorTableOnlineStore().online_read(config, view, [*map(user_key, range(12))])
    assert [sum(it.int64_val for it in values.values()) for _, values in rows] == [*range(12)]


def test_rows_are_read_and_written_directly_and_in_async_code(both):
    view = both.view("v", {"a": types.Int64, "b": types.Int64})
    both.apply([USER, view])
    one, two = Value(int64_val=1), Value(int64_val=2)
    # The second write of the first user leaves "b" as it was.
    data = [(user_key(user), {"a": one, "b": two}, NOW, None) for user in range(17_000)]
    data.append((user_key(0), {"a": two}, NOW + HOUR, None))
    keys, done = [user_key(user) for user in (16_999, 0)], []

    async def write_and_read(store, progress):
        provider = store._get_provider()
        await provider.online_write_batch_async(store.config, view, data, progress)
        return await provider.online_read_async(store.config, view, keys)

    rows = asyncio.run(write_and_read(both.ours, done.append))
    assert rows == asyncio.run(write_and_read(both.redis, None))
    assert rows == [(NOW, {"a": one, "b": two}), (NOW + HOUR, {"a": two, "b": two})]
    assert done == [16_384, 616, 1]
    frame = pd.DataFrame({"user": [-1], "a": [7], "b": [8], "seen": NOW})
    asyncio.run(both.ours.write_to_online_store_async("v", frame))
    assert both.ours.get_online_features(["v:b"], {"user": [-1]}).to_dict()["b"] == [8]
    read = both.ours._get_provider().online_read
    assert read(both.ours.config, view, [user_key(-2)]) == [(None, None)]
    assert read(both.ours.config, view, []) == []


def test_on_demand_and_precomputed_features(both):
    view = both.view("v", {"n": types.Int64})

    @on_demand_feature_view(sources=[view], schema=[Field(name="twice", dtype=types.Int64)])
    def doubled(rows):
        return (2 * rows[["n"]]).rename(columns={"n": "twice"})

    service = FeatureService(name="ahead", features=[view], precompute_online=True)
    both.apply([USER, view, doubled, service])
    both.write("v", user=[1, 2], n=[3, 4])
    assert both.answer(["doubled:twice"], {"user": [2, 1]}).to_dict()["twice"] == [8, 6]
    both.precompute_feature_service("ahead", entity_keys=[user_key(1), user_key(2)])
    answers = both.get_online_features(service, {"user": [2, 1]})
    assert [answer.to_dict()["n"] for answer in answers] == [[4, 3]] * 2


def test_each_version_of_a_view_has_a_table_and_all_go_with_the_view(
    tmp_path, ours, valkey, client
):
    both = Both(tmp_path, ours, valkey, versioning=True)
    both.apply([USER, both.view("v", {"a": types.Int64}), both.view("v_v1", {"a": types.Bool})])
    both.write("v", user=[1], a=[1])
    both.apply([view := both.view("v", {"a": types.Int64, "b": types.Int64})])
    both.write("v", user=[1], a=[2], b=[3])
    found = [both.answer([ref], {"user": [1]}).to_dict()["a"] for ref in ("v@v0:a", "v@v1:a")]
    assert found == [[1], [2]]
    assert names_in(client) == ["v", "v@v1", "v_v1"]
    both.apply([], objects_to_delete=[view], partial=False)
    assert names_in(client) == ["v_v1"]


def test_apply_sets_the_lifetime_of_rows(both, ours, client):
    view = both.view("v", {"n": types.Int64})
    for seconds in (3600, 60, None):
        settings = ours | {"key_ttl_seconds": seconds}
        feature_store(both.folder / "ours.db", both.project, settings).apply([USER, view])
        assert [info.ttl for info in client.list_resources()] == [seconds]


def test_a_token_that_may_only_read_serves_features(tmp_path, valkey, monkeypatch):
    with Guarded(tmp_path) as guarded:
        ours = {"type": TYPE, "address": guarded.server.address, "container": "ours"}
        monkeypatch.setenv("TENSORTABLE_TOKEN", guarded.token({"ours": "write"}))
        both = Both(tmp_path, ours, valkey)
        both.apply([USER, both.view("v", {"n": types.Int64})])
        both.write("v", user=[1], n=[2])
        monkeypatch.setenv("TENSORTABLE_TOKEN", guarded.token({"ours": "read"}))
        reader = feature_store(tmp_path / "ours.db", both.project, ours)
        assert reader.get_online_features(["v:n"], {"user": [1]}).to_dict()["n"] == [2]
        with pytest.raises(tt.PermissionDeniedError):
            reader.write_to_online_store("v", pd.DataFrame({"user": [1], "n": [3], "seen": NOW}))
        both.teardown()


REPOSITORY = """
from feast import Entity, FeatureView, FileSource, ValueType

user = Entity(name="user", value_type=ValueType.INT64)
source = FileSource(path="rows.parquet", timestamp_field="seen")
view = FeatureView(name="v", entities=[user], source=source)
"""


def test_feast_s_commands_apply_materialize_and_tear_down(tmp_path, ours, client, monkeypatch):
    def run(*arguments):
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    settings = f"project: shop\nprovider: local\nregistry: registry.db\nonline_store: {ours}\n"
    (tmp_path / "feature_store.yaml").write_text(settings)
    (tmp_path / "features.py").write_text(REPOSITORY)
    pd.DataFrame({"user": [1, 2], "n": [3, 4], "seen": NOW}).to_parquet(tmp_path / "rows.parquet")
    others = ["feast:shop2:v", "users"]
    for name in others:
        client.create_table(name, key_dtype="int64", value_dtype="int64")
    run("apply")
    run("materialize", (NOW - HOUR).isoformat(), (NOW + HOUR).isoformat())
    answer = feast.FeatureStore(tmp_path).get_online_features(["v:n"], {"user": [2, 1]})
    assert answer.to_dict()["n"] == [4, 3]
    run("teardown")
    assert [info.name for info in client.list_resources()] == others
