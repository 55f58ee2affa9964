import pytest


@pytest.mark.parametrize("line", ["export t - --format jsonl", "find t 1", "ls --json"])
def test_a_reader_that_has_gone_ends_a_command_as_sigpipe_would(spawn, client, server, line):
    client.create_table("t", key_dtype="int64", value_dtype="int64").insert([1], [2])
    where = ("--address", server.address, "--container", client.open_table("t").container)
    process = spawn(*line.split(), *where, PYTHONUNBUFFERED="")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)
