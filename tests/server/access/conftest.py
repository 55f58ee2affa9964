import pytest

from tensortable_server.access import keyring
from tests.support.tokens import Guarded


@pytest.fixture
def guarded(tmp_path, monkeypatch):
    """It sees each change of its tokens file at once, and has the table "t" in "ours"."""
    monkeypatch.setattr(keyring, "FRESH_SECONDS", 0)
    with Guarded(tmp_path) as running:
        running.admin.create_table("t", key_dtype="int64", value_dtype="int64").insert([1], [10])
        yield running
