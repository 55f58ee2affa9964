import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.proto.backups_pb2 import BackupRequest
from tensortable_core.proto.batches_pb2 import WriteBatchRequest
from tensortable_core.proto.catalog_pb2 import CreateRequest, DescribeRequest
from tensortable_core.proto.leases_pb2 import AddPinsRequest, GrantRequest
from tensortable_core.proto.resource_pb2 import Pin, Ref, WriteId
from tensortable_core.proto.tensor_maps_pb2 import InsertEntryRequest
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.calls.routes import Route
from tests.support.plain import tensor
from tests.support.tokens import Guarded


def test_a_reader_finds_pins_scans_and_mirrors_but_changes_nothing(guarded, tmp_path):
    guarded.admin.create_embedding("e", [[1.0], [2.0]])
    client = guarded.client(guarded.token({"ours": "read"}, "serving"))
    table, embedding = client.pin(client.open_table("t"), client.open_embedding("e"))
    assert client.batch().find(table, [1]).lookup(embedding, 1).run() == [10, 2]
    assert table.export()[1] == [10]
    assert embedding.mirror(tmp_path / "cache").lookup(0) == [1]
    assert pickle.loads(ForkingPickler.dumps(table)).find(1) == 10
    with pytest.raises(tt.PermissionDeniedError, match=r"'serving' is not granted write on .*ours"):
        table.insert([1], [11])
    with pytest.raises(tt.PermissionDeniedError):
        client.create_map()
    with pytest.raises(tt.PermissionDeniedError):
        client.create_embedding("large", np.zeros((4096, 1024), "float32"))
    assert table.find(1) == 10


def test_a_writer_uploads_publishes_and_adds_a_map_that_it_may_only_read(guarded):
    guarded.admin.container("shared").create_map("m").insert(1, 5)
    client = guarded.client(guarded.token({"ours": "write", "shared": "read"}))
    client.publish({"e": client.create_embedding(None, np.ones((4096, 1024), "float32"))})
    own = client.create_map()
    own.insert(1, 2)
    assert own.add(client.container("shared").open_map("m")).lookup(1) == 7
    client.open_table("t").delete()
    assert [each.name for each in client.list_resources()] == ["e"]


def test_listings_show_only_what_may_be_read(guarded):
    for container in ("default", "theirs"):
        guarded.admin.container(container).create_map("m")
    client = guarded.client(guarded.token({"ours": "read", "default": "write"}))
    assert client.list_containers() == ["default", "ours"]
    assert guarded.admin.list_containers() == ["default", "ours", "theirs"]


def test_a_grant_on_all_containers_is_a_floor(guarded):
    client = guarded.client(guarded.token({"*": "read", "new": "write"}))
    assert client.open_table("t").find(1) == 10
    client.container("new").create_map("m")
    with pytest.raises(tt.PermissionDeniedError):
        client.create_map("m")


def test_a_whole_backup_is_refused_rather_than_partial(guarded):
    stubs = guarded.stubs(guarded.token({"ours": "admin", "default": "admin", "*": "write"}))
    assert "all containers" in stubs.refusal("Backup", BackupRequest()).message
    assert guarded.stubs(guarded.token({"*": "admin"})).complete("Backup", BackupRequest())


def test_a_uid_does_not_reach_across_containers(guarded):
    uid = guarded.admin.open_table("t").info().uid
    stubs = guarded.stubs(guarded.token({"theirs": "admin"}))
    request = DescribeRequest(resource=Ref(container="theirs", uid=uid))
    assert stubs.refusal("Describe", request).reason == "RESOURCE_NOT_FOUND"


def test_a_pin_alone_reaches_its_resource(guarded):
    stubs = guarded.stubs(guarded.token({"ours": "read"}))
    pin = Pin(lease=stubs.Grant(GrantRequest()).id, number=1)
    stubs.AddPins(AddPinsRequest(resources=[Ref(container="ours", name="t")], pins=[pin]))
    assert stubs.Describe(DescribeRequest(resource=Ref(pin=pin))).size == 1


def test_tokens_do_not_share_write_ids(guarded):
    for container, sequence in (("a", 2), ("b", 2), ("c", 1)):
        request = CreateRequest(
            write_id=WriteId(writer=b"worker-0", sequence=sequence),
            destination={"container": container, "name": "m"},
            spec={"kind": "KIND_MAP", "mutable": True},
        )
        stubs = guarded.stubs(guarded.token({container: "write"}))
        assert stubs.Create(request).container == container


def test_nor_batch_ids(guarded):
    embedding = guarded.admin.create_embedding("e", [[0.0]], mutable=True, optimizer=tt.Sgd(1))
    call = {
        "resource": Ref(container="ours", name="e"),
        "keys": tensor([0]),
        "gradients": tensor([[1.0]]),
    }
    request = WriteBatchRequest(
        steps=[{"apply_gradients": call}], batch_id=WriteId(writer=b"worker-0", sequence=1)
    )
    for _ in range(2):
        stubs = guarded.stubs(guarded.token({"ours": "write"}))
        stubs.complete("RunWriteBatch", request)
        stubs.complete("RunWriteBatch", request)
    assert embedding.lookup(0) == [-2]


def test_one_refused_step_refuses_its_whole_batch(guarded):
    client = guarded.client(guarded.token({"ours": "write", "shared": "read"}))
    handles = []
    for container in ("ours", "shared"):
        view = guarded.admin.container(container)
        view.create_embedding("e", [[0.0]], mutable=True, optimizer=tt.Sgd(1))
        handles.append(client.container(container).open_embedding("e"))
    ours, shared = handles
    with pytest.raises(tt.PermissionDeniedError, match="shared"):
        client.batch().apply_gradients(ours, [0], [[1]]).apply_gradients(shared, [0], [[1]]).run()
    client.batch().lookup(shared, 0).apply_gradients(ours, [0], [[1]]).run()
    assert (ours.lookup(0), shared.lookup(0)) == ([-1], [0])


def test_a_retry_takes_effect_once_across_a_restart(tmp_path):
    with Guarded(tmp_path, data_dir=tmp_path / "data") as guarded:
        guarded.admin.create_map("m")
        token = guarded.token({"ours": "write"})
        request = InsertEntryRequest(
            write_id=WriteId(writer=b"w", sequence=1),
            map=Ref(container="ours", name="m"),
            key=tensor(1),
            value=tensor(2),
            keep_existing=True,
        )
        assert guarded.stubs(token).InsertEntry(request).stored
        guarded.server.stop()
        guarded.server.start()
        assert guarded.stubs(token).InsertEntry(request).stored
        request.write_id.sequence = 2
        assert not guarded.stubs(token).InsertEntry(request).stored


def test_a_pinned_handle_pins_again_after_a_restart(tmp_path):
    with Guarded(tmp_path, data_dir=tmp_path / "data") as guarded:
        guarded.admin.create_embedding("e", [[7]])
        pinned = guarded.client(guarded.token({"ours": "read"})).open_embedding("e").pin()
        guarded.server.stop()
        guarded.server.start()
        assert pinned.lookup(0) == [7]


def test_a_route_that_never_reads_its_request_is_guarded_all_the_same(tmp_path, monkeypatch):
    ran = []

    async def serve(call, request):
        ran.append(True)
        return Packet(methods.REBALANCE.response())

    careless = Route(methods.REBALANCE, serve)
    monkeypatch.setattr("tensortable_server.service.routes_of_a_lone_server", lambda: [careless])
    with Guarded(tmp_path) as guarded:
        stubs = guarded.stubs(guarded.token({"*": "write"}))
        for tunnelled in (False, True):
            outcome = stubs.outcome("Rebalance", methods.REBALANCE.request(), tunnelled=tunnelled)
            assert (outcome.code, ran) == ("PERMISSION_DENIED", [])


def test_listings_and_suggestions_stay_within_the_tokens_grants(guarded):
    ours, theirs = guarded.admin, guarded.admin.container("theirs")
    theirs.create_map("secret")
    with ours.create_map(), ours.container("hidden").create_map():
        reader = guarded.client(guarded.token({"ours": "read"}))
        assert [(each.container, each.name) for each in reader.list_all()] == [("ours", "t")]
        admin = guarded.client(guarded.token({"ours": "admin"}))
        listed = [(each.container, each.name) for each in admin.list_all()]
        assert listed == [("ours", "t"), ("ours", None)]
    for client in (reader, reader.container("theirs")):
        with pytest.raises((tt.NotFoundError, tt.PermissionDeniedError)) as caught:
            client.open_map("secre")
        assert "secret" not in str(caught.value)
