"""Switching versions. In version n, a token's id is n and that row of the matrix is all n."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.processes import wait_until

TOKENS = [f"w{n}" for n in range(2000)]


@pytest.fixture
def versions(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in (1, 2):
        pairs = ", ".join(f'"{token}": {n}' for token in TOKENS)
        (tmp_path / f"vocab{n}.json").write_text(f"{{{pairs}}}")
        np.save(f"vectors{n}.npy", np.full((3, 4 * n), n, f"f{4 * n}"))
        assert cli("load", f"vocab-v{n}", f"vocab{n}.json").code == 0
        assert cli("load", f"vectors-v{n}", f"vectors{n}.npy").code == 0
    assert cli("publish", "vocab=vocab-v1", "vectors=vectors-v1").code == 0


def only_version(*arrays):
    (version,) = {number for array in arrays for number in np.unique(array).tolist()}
    return version


@contextlib.contextmanager
def reading(*readers):
    """Runs each throughout. It gives a function that waits until all have seen a version."""
    stop, latest = threading.Event(), {}

    def loop(read):
        while not stop.is_set():
            latest[read] = read()

    def wait_for(version):
        wait_until(
            lambda: (
                any(future.done() for future in futures)
                or list(latest.values()) == [version] * len(readers)
            )
        )

    with ThreadPoolExecutor(len(readers)) as pool:
        futures = [pool.submit(loop, read) for read in readers]
        try:
            yield wait_for
        finally:
            stop.set()
    for future in futures:
        future.result()


def test_readers_never_mix_a_pair_through_publishes_and_rollbacks(cli, client, versions):
    vocab, vectors = client.open_table("vocab"), client.open_embedding("vectors")

    def in_a_batch():
        return only_version(*client.batch().find(vocab, TOKENS).lookup(vectors, [0, 2]).run())

    def when_pinned():
        words, rows = client.pin(vocab, vectors)
        with words, rows:
            ids = words.find(TOKENS)
            return only_version(ids, rows.lookup(ids))

    with reading(in_a_batch, when_pinned) as wait_for:
        for n in (2, 1) * 5:
            assert cli("publish", f"vocab=vocab-v{n}", f"vectors=vectors-v{n}").code == 0
            wait_for(n)


def test_readers_see_one_whole_version_through_replacements(cli, client, versions):
    vocab, vectors = client.open_table("vocab"), client.open_embedding("vectors")
    readers = (
        lambda: only_version(vocab.find(TOKENS)),
        lambda: only_version(vocab.export()[1]),
        lambda: only_version(vectors.lookup([0, 1, 2])),
    )
    with reading(*readers) as wait_for:
        for n in (2, 1) * 2:
            assert cli("load", "vocab", f"vocab{n}.json", "--replace").code == 0
            assert cli("load", "vectors", f"vectors{n}.npy", "--replace").code == 0
            wait_for(n)


def test_sources_are_resolved_before_any_name_moves(cli, client, versions):
    result = cli("publish", "vocab-v1=vocab-v2", "vocab-v2=vocab-v1", "--json")
    assert result.json == {"published": {"vocab-v1": "vocab-v2", "vocab-v2": "vocab-v1"}}
    assert [client.open_table(f"vocab-v{n}").find("w0") for n in (1, 2)] == [2, 1]
    assert cli("publish", "[b]\x1b=vocab").out == "Published vocab as '[b]\\x1b'.\n"


@pytest.mark.parametrize(
    ("other", "code"),
    [("vectors=absent", 1), ("vectors=vectors", 1), ("vectors", 2), ("=a", 2), ("vocab=a", 2)],
)
def test_one_bad_pair_moves_no_name(cli, client, versions, other, code):
    assert cli("publish", "vocab=vocab-v2", other).code == code
    assert client.open_table("vocab").find("w0") == 1
