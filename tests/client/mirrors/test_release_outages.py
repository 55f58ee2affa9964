"""Releases while the server is away."""

import pytest

import tensortable as tt
from tensortable import _releases
from tensortable._mirrors import upkeep
from tensortable_server import Server
from tests.client.mirrors.test_releases import either_way, number_of, publish
from tests.support.mirrors import cache, delay_next_call, delays, reason_of  # noqa: F401
from tests.support.processes import wait_until


@either_way
def test_it_gives_the_last_pair_until_max_staleness_and_then_goes_on(tmp_path, monkeypatch, mirror):
    monkeypatch.setattr(upkeep, "LEAST_STALENESS", 0)
    with Server(data_dir=tmp_path / "data") as server:
        client = tt.connect(server.address)
        publish(client, 0)
        patient = client.follow("vocab", "words", mirror=mirror)
        strict = client.follow("vocab", "words", mirror=mirror, max_staleness=0.2)
    with client:
        wait_until(lambda: reason_of(strict.current) == "STALE")
        pair = patient.current()
        with Server(server.address, data_dir=tmp_path / "data"):
            assert number_of(pair) == 0
            publish(client, 1)
            wait_until(lambda: not reason_of(strict.current) and number_of(patient.current()) == 1)
            assert number_of(pair) == 0


@either_way
def test_it_is_fresh_after_a_slow_start_or_sync(client, monkeypatch, delays, mirror):  # noqa: F811
    monkeypatch.setattr(_releases._Watcher, "_step", lambda self: 1)
    publish(client, 0)
    delay_next_call(monkeypatch, _releases, "add_pins", delays)
    with client.follow("vocab", "words", mirror=mirror, max_staleness=100) as release:
        assert number_of(release.current()) == 0
        publish(client, 1)
        delay_next_call(monkeypatch, _releases, "add_pins", delays)
        release.sync()
        assert (delays, number_of(release.current())) == ([1000, 1000], 1)


def test_a_start_during_an_outage_opens_the_last_release_of_mirrors():
    with Server() as server, tt.connect(server.address) as client:
        publish(client, 0)
        with client.follow("vocab", "words", mirror=True) as release:
            publish(client, 1)
            release.sync()
    with tt.connect(server.address, wait_for_ready=False) as client:
        with client.follow("vocab", "words", mirror=True, max_staleness=60) as release:
            assert (number_of(release.current()), release.error.reason) == (1, "UNREACHABLE")
        with pytest.raises(tt.UnavailableError):
            client.container("other").follow("vocab", "words", mirror=True)
