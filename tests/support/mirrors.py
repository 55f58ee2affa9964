"""What the tests of live mirrors and of releases share."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from tensortable import _releases
from tensortable._cluster import feeds
from tensortable._mirrors import copies, follower, saves, sources, upkeep
from tensortable._operations.changes import FeedReader


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The cache directory. The background threads act at once, where they would pause."""
    monkeypatch.setenv("TENSORTABLE_CACHE_DIR", str(tmp_path / "cache"))
    hurry(monkeypatch.setattr)
    return tmp_path / "cache"


def hurry(set_attribute=setattr):
    set_attribute(follower, "_SAVE_SECONDS", 0.03)
    set_attribute(upkeep, "_RETRY_SECONDS", 0.03)
    set_attribute(_releases, "_CHECK_SECONDS", 0.03)
    set_attribute(_releases, "_SAVE_SECONDS", 0)
    set_attribute(saves, "_LEAST_FOLDED_BYTES", 1 << 14)
    set_attribute(saves, "_DUTY", 1)


@pytest.fixture
def delays(monkeypatch):
    """A list of seconds, whose sum is added to the clock by which mirrors and releases age."""
    seconds = []
    shifted = SimpleNamespace(**vars(time) | {"monotonic": lambda: time.monotonic() + sum(seconds)})
    for module in (_releases, copies, feeds, follower, saves, sources, upkeep):
        monkeypatch.setattr(module, "time", shifted)
    return seconds


def delay_next_call(monkeypatch, owner, name, delays):
    """Has a function's next call seem to take 1,000 seconds."""

    def delayed(*arguments):
        monkeypatch.setattr(owner, name, real)
        delays.append(1000)
        return real(*arguments)

    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, delayed)


@pytest.fixture
def fetched(monkeypatch):
    """The count of rows in each update that a feed's reader in this process has got."""
    counts, read = [], FeedReader.read

    def counted(reader, **options):
        if update := read(reader, **options):
            changes = filter(None, [update.contents, *update.writes])
            counts.append(sum(len(change.keys) for change in changes))
        return update

    monkeypatch.setattr(FeedReader, "read", counted)
    return counts


def vectors(client, rows, name="t", width=16, **options):
    """A mutable table whose keys are 0 and up, with rows of zeros."""
    table = client.create_table(
        name, key_dtype="int64", value_dtype="float32", value_shape=width, **options
    )
    table.insert(np.arange(rows), np.zeros((rows, width), np.float32))
    return table


def fill(table, keys, value, width=16):
    table.insert(keys, np.full((len(keys), width), value, np.float32))


def bases(cache):
    """The names of the copies in the cache."""
    return {path.parent.name for path in cache.glob("*/record-1.json")}


def base_of(mirror):
    return mirror._source.copy(None).folder.path.name


def mirror_threads():
    return {each for each in threading.enumerate() if each.name == "tensortable-mirror"}


def reason_of(call):
    try:
        call()
    except Exception as error:
        return error.reason
    return None
