"""What a client's background thread does while its token is refused."""

import json
import time

from tensortable._transport.pins import Pins
from tensortable_server.access import keyring
from tensortable_server.access.token_edits import revoke_token
from tests.support.processes import wait_until
from tests.support.tokens import Guarded


def test_renewals_slow_to_their_usual_pace_and_go_on_when_the_token_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(keyring, "FRESH_SECONDS", 0)
    tries, renew = [], Pins.renew

    def noted(pins, deadline):
        if pins.lease:
            tries.append(time.monotonic())
        return renew(pins, deadline)

    monkeypatch.setattr(Pins, "renew", noted)
    with Guarded(tmp_path, lease_seconds=0.8) as guarded:
        named = guarded.admin.create_map("m")
        pinned = guarded.client(guarded.token({"ours": "read"}, "old")).open_map("m").pin()
        whole = guarded.file.read_bytes()
        revoke_token(guarded.file, "old")
        tries.clear()
        wait_until(lambda: len(tries) >= 8)
        # A busy machine only lengthens this. Without slowing, four gaps would take 0.2 s.
        assert tries[7] - tries[3] > 0.7
        assert named.info().refcount == 1
        guarded.file.write_bytes(whole)
        wait_until(lambda: named.info().refcount == 2, "the pin to be made again")
        assert pinned.size() == 0


def test_a_lost_grant_does_not_keep_other_containers_pins_from_coming_back(tmp_path):
    containers = [f"team{number}" for number in range(12)]
    with Guarded(tmp_path, data_dir=tmp_path / "data", lease_seconds=1) as guarded:
        client = guarded.client(guarded.token(dict.fromkeys(containers, "read")))
        named = [guarded.admin.container(each).create_map("m") for each in containers]
        pinned = [client.container(each).open_map("m").pin() for each in containers]
        guarded.server.stop()
        root, line = guarded.file.read_text().splitlines()
        narrowed = json.loads(line) | {"grants": dict.fromkeys(containers[::2], "read")}
        guarded.file.write_text(f"{root}\n{json.dumps(narrowed)}\n")
        guarded.server.start()
        wait_until(lambda: [each.info().refcount for each in named] == [2, 1] * 6, "the pins")
        assert pinned[0].size() == 0
