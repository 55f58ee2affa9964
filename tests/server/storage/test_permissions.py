"""A data directory that the server's user may not write."""

import os

import pytest

import tensortable as tt
from tensortable_server import Server


def test_a_directory_that_cannot_be_written_is_refused_at_the_start(tmp_path, monkeypatch):
    # Modes do not stop root, whom tests may run as.
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path and access(path, mode))
    refused = pytest.raises(tt.FailedPreconditionError, match="cannot be written by this user")
    with refused as caught, Server(data_dir=tmp_path):
        pass
    assert caught.value.reason == "BAD_DIRECTORY"
    assert not list(tmp_path.iterdir())
