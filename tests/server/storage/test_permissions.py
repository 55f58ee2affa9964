"""Which folders a server takes for its data, and who may read what it stores."""

import errno
import os
from pathlib import Path

import pytest

import tensortable as tt
from tensortable_cli.main import run
from tensortable_server import Server
from tests.server.storage.serving import recovered, serving


def test_a_directory_that_cannot_be_written_is_refused_at_the_start(tmp_path, monkeypatch):
    # Modes do not stop root, whom tests may run as.
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path and access(path, mode))
    refused = pytest.raises(tt.FailedPreconditionError, match="cannot be written by this user")
    with refused as caught, Server(data_dir=tmp_path):
        pass
    assert caught.value.reason == "BAD_DIRECTORY"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["notes.txt", ".git/HEAD", "resources/logo.png", "catalog.sqlite"])
def test_a_folder_of_other_files_is_refused_and_left_alone(data, name):
    (data / name).parent.mkdir(parents=True)
    (data / name).touch()
    before = sorted(data.rglob("*"))
    with pytest.raises(
        tt.FailedPreconditionError, match=f"such as '{name.split('/')[0]}'"
    ) as caught:
        Server(data_dir=data)
    assert (caught.value.reason, sorted(data.rglob("*"))) == ("BAD_DIRECTORY", before)


def test_a_new_file_system_is_taken_and_so_is_our_folder_with_other_files(data):
    (data / "lost+found").mkdir(parents=True)
    with serving(data) as (_, client):
        client.create_map("m")
    (data / "notes.txt").touch()
    assert recovered(data) == {"m": {}}


def test_data_and_backups_are_private_whatever_the_umask(data, tmp_path):
    umask = os.umask(0)
    try:
        with serving(data) as (server, client):
            client.create_table("t", key_dtype="str", value_dtype="str").insert(["a"], ["b"])
            client.create_embedding("e", [[1]])
            assert (
                run(["backup", str(tmp_path / "backups/monday"), "--address", server.address]) == 0
            )
    finally:
        os.umask(umask)
    paths = list(tmp_path.rglob("*"))
    assert {".array", ".journal", ".sqlite"} <= {path.suffix for path in paths}
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_file_of_another_user_is_not_taken_for_damaged(data, monkeypatch):
    with serving(data) as (_, client):
        client.create_map("m")
    read_bytes = Path.read_bytes

    def forbid_manifests(path):
        if path.name == "manifest":
            raise PermissionError(errno.EACCES, "Permission denied")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", forbid_manifests)
    with pytest.raises(tt.FailedPreconditionError, match="cannot be read by this user"):
        Server(data_dir=data)


def test_a_directory_that_was_open_to_others_is_made_private(data):
    with serving(data) as (_, client):
        client.create_map("m")
    data.chmod(0o755)
    assert recovered(data) == {"m": {}}
    assert data.stat().st_mode & 0o777 == 0o700
