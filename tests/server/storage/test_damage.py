"""Damage is reported with the file's name, confined to its resource, and never served."""

import random
import shutil

import pytest

import tensortable as tt
from tensortable_core.errors import Reason
from tensortable_server import Server
from tests.server.storage.serving import contents_of, everything, folder_of, recovered, serving
from tests.server.storage.workload import Workload

_HEADER_BYTES = 16


def sample(items, count):
    items = list(items)
    return items if count is None else random.Random(0).sample(items, min(count, len(items)))


def forms(quick):
    long = pytest.param(None, marks=[pytest.mark.long, pytest.mark.timeout(1800)], id="every")
    return pytest.mark.parametrize("count", [quick, long])


@forms(10)
def test_a_cut_journal_is_a_torn_tail_above_its_synced_length_and_damage_below(data, count):
    with serving(data) as (_, client):
        table = client.create_table("table", key_dtype="int64", value_dtype="int64")
        (journal,) = folder_of(data, table).glob("*.journal")
        versions = [journal.read_bytes()]
        for key in range(3):
            table.insert([key], [key])
            versions.append(journal.read_bytes())
    whole = versions[-1]
    cuts = sample(range(len(whole)), count)
    for cut in cuts:
        journal.write_bytes(whole[:cut])
        with pytest.raises(tt.DataLossError, match=journal.name):
            recovered(data)
        if cut >= _HEADER_BYTES:
            records = sum(len(version) <= cut for version in versions) - 1
            journal.write_bytes(versions[records][:_HEADER_BYTES] + whole[_HEADER_BYTES:cut])
            with serving(data) as (_, client):
                client.open_table("table").insert([9], [9])
            assert recovered(data) == {"table": {key: key for key in [*range(records), 9]}}
    print(f"a journal of {len(whole)} bytes cut at {len(cuts)} places, with both headers")


@pytest.fixture
def state(data, frequent_snapshots, monkeypatch):
    """Fills the data directory with every kind of resource and file."""
    workload = Workload(5)
    with serving(data) as (_, client):
        for step in workload.steps[:-1]:
            step(client)
    # The files must now stay as they are.
    monkeypatch.setattr("tensortable_server.resources.persistence.SLACK_RECORDS", 1000)
    return workload.states[-2]


def flipped(original, position):
    return original[:position] + bytes([original[position] ^ 0x10]) + original[position + 1 :]


def harms(original):
    """None stands for deleting it."""
    size = len(original)
    flips = [flipped(original, at) for at in sorted({0, size // 3, size // 2, size - 1})]
    return [None, b"", original[:-1], *flips]


@forms(14)
def test_a_damaged_file_fails_its_own_resource_and_no_other(data, state, count):
    files = sorted(data.glob("resources/*/*"), key=lambda path: (path.name, path.stat().st_size))
    cases = sample([(path, harm) for path in files for harm in harms(path.read_bytes())], count)
    for path, harm in cases:
        original = path.read_bytes()
        path.unlink() if harm is None else path.write_bytes(harm)
        with serving(data) as (_, client):
            listed = client.list_resources()
            assert [each.name for each in listed] == sorted(state)
            for each in listed:
                if each.uid == path.parent.name:
                    with pytest.raises(tt.DataLossError, match=f"{each.uid}/{path.name}"):
                        contents_of(client, each.name, each.kind)
                else:
                    assert contents_of(client, each.name, each.kind) == state[each.name]
        path.write_bytes(original)
    assert recovered(data) == state
    print(f"{len(cases)} kinds of damage to {len(files)} files: each reported and confined")


@pytest.mark.parametrize("lost", ["resources/*/manifest", "resources/*", "resources"])
def test_a_damaged_resource_can_be_deleted_or_published_over(data, lost):
    with serving(data) as (_, client):
        client.create_map("deleted")
        client.create_map("replaced")
    for path in list(data.glob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with serving(data) as (_, client):
        with pytest.raises(tt.DataLossError):
            client.open_map("deleted").insert(1, 1)
        client.open_map("deleted").delete(timeout=5)
        client.publish({"replaced": client.create_embedding(None, [[1]])}, replace=True, timeout=5)
    assert recovered(data) == {"replaced": {0: [1]}}
    assert len(list(data.glob("resources/*"))) == 1


@forms(12)
def test_a_changed_byte_of_the_catalog_stops_the_start_or_changes_nothing(data, state, count):
    path = data / "catalog.sqlite"
    original, refusals = path.read_bytes(), []
    pristine = shutil.copytree(data, data.with_name("pristine"))
    positions = sample([at for at, byte in enumerate(original) if byte or at % 4096 < 100], count)
    for position in positions:
        path.write_bytes(flipped(original, position))
        try:
            server = Server(data_dir=data)
        except tt.DataLossError as error:
            refusals.append(str(error))
        else:
            with server, tt.connect(server.address) as client:
                assert everything(client) == state, position
        shutil.copytree(pristine, data, dirs_exist_ok=True)
    assert all("catalog.sqlite" in refusal for refusal in refusals)
    print(f"{len(positions)} bytes of the catalog changed: {len(refusals)} refused, none wrong")


@pytest.mark.parametrize("name", ["catalog.sqlite", "FORMAT"])
@pytest.mark.parametrize("harm", [None, b"", b"nonsense" * 100], ids=["gone", "empty", "nonsense"])
def test_without_its_catalog_or_format_a_directory_is_refused_and_kept(data, name, harm):
    with serving(data) as (_, client):
        client.create_map("map").insert(1, 2)
    original = (data / name).read_bytes()
    (data / name).unlink() if harm is None else (data / name).write_bytes(harm)
    with pytest.raises((tt.DataLossError, tt.FailedPreconditionError), match=name):
        Server(data_dir=data)
    (data / name).write_bytes(original)
    assert recovered(data) == {"map": {1: 2}}


def test_a_second_server_on_one_directory_is_refused(data):
    with serving(data) as (_, client):
        with pytest.raises(tt.FailedPreconditionError) as caught:
            Server(data_dir=data)
        assert caught.value.reason == Reason.DIRECTORY_IN_USE
        client.create_map("map")
    assert recovered(data) == {"map": {}}


def test_a_newer_format_is_refused(data):
    Server(data_dir=data).stop()
    (data / "FORMAT").write_text("tensortable 4\n")
    with pytest.raises(tt.FailedPreconditionError, match="format 3") as caught:
        Server(data_dir=data)
    assert caught.value.reason == Reason.NEWER_FORMAT


def test_a_folder_that_the_catalog_does_not_list_is_left_alone(data):
    Server(data_dir=data).stop()
    stranger = data / "resources" / ("0" * 32) / "000001.array"
    stranger.parent.mkdir()
    stranger.write_bytes(b"precious")
    assert recovered(data) == {}
    assert stranger.read_bytes() == b"precious"
