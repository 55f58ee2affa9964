import json
import logging

import numpy as np
import pytest

import tensortable as tt
from tensortable_cli.main import run
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.tokens import new_token
from tensortable_server import Server
from tensortable_server.access.keyring import Keyring
from tensortable_server.access.token_edits import add_token, revoke_token
from tensortable_server.access.tokens import Level, digest_of
from tests.support.plain import tensor
from tests.support.processes import wait_until
from tests.support.tokens import Guarded

SOUND = {"name": "a", "sha256": "0" * 64, "grants": {"ours": "read"}}


def reason_of(call):
    try:
        call()
    except tt.TensorTableError as error:
        return error.reason
    return None


def test_a_revoked_token_stops_working_on_an_open_stream_and_loses_its_pins(tmp_path):
    with Guarded(tmp_path, lease_seconds=0.5) as guarded:
        named = guarded.admin.create_embedding("e", [[7]])
        pinned = guarded.client(guarded.token({"ours": "read"}, "old")).open_embedding("e").pin()
        assert pinned.lookup(0) == [7]
        revoke_token(guarded.file, "old")
        assert wait_until(lambda: reason_of(lambda: pinned.lookup(0))) == "BAD_TOKEN"
        wait_until(lambda: named.info().refcount == 1)


def test_a_narrowed_grant_applies_to_pins_that_are_held(guarded):
    pinned = guarded.client(guarded.token({"ours": "write"})).open_table("t").pin()
    guarded.file.write_text(guarded.file.read_text().replace('"write"', '"read"'))
    assert reason_of(lambda: pinned.insert([1], [11])) == "NOT_GRANTED"
    assert pinned.find(1) == 10


def test_a_lost_grant_stops_a_repeated_batch(guarded):
    guarded.admin.create_embedding("e", [[7]])
    client = guarded.client(guarded.token({"ours": "read"}))
    batch = client.batch().lookup(client.open_embedding("e"), np.zeros(1, "int64"))
    assert [batch.run()[0].tolist() for _ in range(3)] == [[[7]]] * 3
    guarded.file.write_text(guarded.file.read_text().replace('"ours"', '"shared"'))
    assert reason_of(batch.run) == "NOT_GRANTED"


def test_revoking_cuts_a_scan_short(guarded):
    table = guarded.admin.create_table(
        "large", key_dtype="int64", value_dtype="int64", value_shape=1024
    )
    table.insert(np.arange(6000), np.zeros((6000, 1024), "int64"))
    scan = iter(guarded.client(guarded.token({"ours": "read"}, "old")).open_table("large").scan(1))
    next(scan)
    revoke_token(guarded.file, "old")
    assert reason_of(lambda: list(scan)) == "BAD_TOKEN"


def test_revoking_stops_an_upload_before_its_commit(guarded):
    catalog = guarded.server._service.catalog

    def parts():
        destination = {"container": "ours", "name": "e"}
        yield CreateEmbeddingRequest(destination=destination, rows=tensor([[1]]))
        wait_until(lambda: catalog.resource_count == 2)
        revoke_token(guarded.file, "old")
        yield CreateEmbeddingRequest(commit=True)

    stubs = guarded.stubs(guarded.token({"ours": "write"}, "old"))
    with pytest.raises(Exception, match="revoked"):
        stubs.CreateEmbedding(parts())
    assert [each.name for each in guarded.admin.list_resources()] == ["t"]


@pytest.mark.parametrize("contents", [None, b"", b"\xff\x00{", b"{}"])
def test_a_lost_file_shuts_everybody_out_until_it_is_back(guarded, contents):
    sound = guarded.file.read_bytes()
    guarded.file.unlink()
    if contents is not None:
        guarded.file.write_bytes(contents)
    assert reason_of(guarded.admin.list_resources) == "BAD_TOKEN"
    assert reason_of(guarded.client(None).list_resources) == "NO_TOKEN"
    guarded.file.write_bytes(sound)
    assert guarded.admin.list_resources()


def test_a_line_cut_anywhere_grants_nothing_and_spares_the_others(tmp_path):
    file = tmp_path / "tokens"
    _, first = add_token(file, {"a": Level.READ})
    keyring, start = Keyring(file), file.stat().st_size
    _, second = add_token(file, {"b": Level.ADMIN, "*": Level.READ})
    whole = file.read_bytes()
    for stop in range(start, len(whole) - 1):
        file.write_bytes(whole[:stop])
        assert keyring.find(digest_of(second)) is None
        assert keyring.find(digest_of(first))


def test_the_stored_hash_is_not_a_token(guarded):
    stored = json.loads(guarded.file.read_text())["sha256"]
    assert reason_of(guarded.client(stored).list_resources) == "BAD_TOKEN"


def test_revoking_takes_copies_of_the_line_too(tmp_path):
    file = tmp_path / "tokens"
    add_token(file, {"a": Level.READ}, "twice")
    file.write_bytes(file.read_bytes() * 2)
    revoke_token(file, "twice")
    assert len(Keyring(file)) == 0


@pytest.mark.parametrize(
    "line",
    [
        "[" * 100_000,
        [SOUND],
        SOUND | {"expires": "2020-01-01"},
        SOUND | {"name": "a\nb"},
        SOUND | {"sha256": "00"},
        SOUND | {"grants": {}},
        SOUND | {"grants": {"": "read"}},
        SOUND | {"grants": {"team-*": "read"}},
        SOUND | {"grants": {"ours": "owner"}},
        SOUND | {"grants": {"ours": ["read"]}},
    ],
    ids=range(10),
)
def test_a_server_does_not_start_on_a_bad_line(tmp_path, line):
    (tmp_path / "tokens").write_text(
        f"# a comment\n\n{line if isinstance(line, str) else json.dumps(line)}\n"
    )
    with pytest.raises(tt.InvalidArgumentError, match="line 3"):
        Server(tokens=tmp_path / "tokens", data_dir=tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("path", ["", "absent", ".", b"bytes", False])
def test_nor_without_its_file(path):
    with pytest.raises(tt.InvalidArgumentError, match="tokens"):
        Server(tokens=path)


def test_no_token_reaches_a_log_an_error_or_a_repr(guarded, caplog):
    caplog.set_level(logging.DEBUG)
    token = guarded.token({"ours": "read"})
    assert token not in guarded.file.read_text()
    with guarded.file.open("a") as file:
        print(token, file=file)
    client = guarded.client(token)
    seen = [client, client.open_table("t").pin(), client._session.settings, guarded.server]
    for mistake in (
        client.reset,
        guarded.client(token + "x").reset,
        lambda: tt.connect(token=f"Bearer {token}"),
        lambda: tt.connect(token=token + "é"),
        lambda: tt.connect(token=token.encode()),
        lambda: tt.connect(tls=token),
        lambda: tt.connect(token),
        lambda: tt.connect(tls=tt.Tls(token)),
        lambda: client.open_table(token),
        lambda: client.container(token).list_resources(),
        lambda: Server(tokens=token),
        lambda: Server(tokens=guarded.file),
    ):
        with pytest.raises(tt.TensorTableError) as caught:
            mistake()
        seen.append(caught.value)
    assert "line 3" in caplog.text
    assert token not in repr(seen) + caplog.text


def test_the_client_takes_a_token_from_the_environment_with_its_newline(guarded, monkeypatch):
    monkeypatch.setenv("TENSORTABLE_TOKEN", guarded.token({"ours": "read"}) + "\n")
    assert guarded.client(None).open_table("t").find(1) == 10


def test_a_token_is_not_taken_for_a_name_or_a_file(guarded, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    token = guarded.token({"ours": "read"})
    before = guarded.file.read_text()
    for flag in ("--tokens", "--name"):
        assert run(["token", "--tokens", "tokens", "--grant", "a=read", flag, token]) == 2
    assert (guarded.file.read_text(), list(tmp_path.iterdir())) == (before, [guarded.file])
    assert token not in str(capsys.readouterr())


def test_nor_does_a_usage_error_repeat_one(capsys):
    token = new_token()
    assert run(["ls", "--token=", token]) == 2
    assert "<a token>" in (said := capsys.readouterr().err)
    assert token not in said
