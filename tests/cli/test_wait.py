from types import SimpleNamespace

import pytest

from tensortable_cli.commands import wait
from tensortable_server import Server


@pytest.fixture
def between_tries(monkeypatch):
    """Steps to run, one in place of each pause."""
    steps = []
    clock = SimpleNamespace(monotonic=wait.time.monotonic, sleep=lambda _: steps.pop(0)())
    monkeypatch.setattr(wait, "time", clock)
    return steps


def test_it_waits_for_a_name_and_then_for_its_contents(cli, client, between_tries):
    between_tries += [
        lambda: client.create_table("t", key_dtype=str, value_dtype="int8", mutable=False),
        lambda: client.open_table("t").initialize(["a"], [1]),
    ]
    assert cli("wait", "t", "--timeout", "inf", "--json").json == {"ready": ["t"]}
    assert not between_tries


def test_it_waits_for_the_server(cli, vacant_address, between_tries):
    with Server(vacant_address) as late:
        late.stop()
        between_tries.append(late.start)
        assert cli("wait", "--address", vacant_address).code == 0
    assert not between_tries


def test_giving_up_says_what_was_not_ready(cli, client, vacant_address):
    client.create_table("t", key_dtype=str, value_dtype="int8", mutable=False)
    for line, code, cause in [
        (["t", "absent"], 1, "nothing is named 'absent'"),
        (["t"], 1, "nothing has initialised 't'"),
        (["--address", vacant_address], 3, vacant_address),
    ]:
        result = cli("wait", "--timeout", "0", *line)
        assert result.code == code
        assert cause in result.err


def test_what_can_never_be_ready_is_refused_without_waiting(cli, between_tries):
    assert "BAD_NAME" in cli("wait", "_hidden").err
    assert cli("wait", "--timeout", "nan").code == 2
    assert cli("wait", "--timeout", "-1").code == 2
