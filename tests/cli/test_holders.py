import os

from tensortable_core.proto.leases_pb2 import AddPinsRequest, GrantRequest
from tensortable_core.proto.resource_pb2 import Pin, Ref
from tests.support.plain import Stubs


def test_ls_and_info_show_the_miss_rate(cli, client):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    table.insert([1], [1])

    def rate():
        header, row = cli("ls").rows
        assert ["miss", "rate", row[header.index("MISSES") + 1]] in cli("info", "t").rows
        return row[header.index("MISSES") + 1]

    assert rate() == "-"
    for keys, expected in (([1, 1, 1], "0%"), ([2], "25.0%"), ([1] * 2000, "<0.1%")):
        table.find(keys, 0)
        assert rate() == expected


def test_info_shows_other_names_and_who_has_pins(cli, client):
    named = client.create_map("m")
    pins = client.pin(named, named)
    client.publish({"alias": named})
    out = cli("info", "m").out
    assert ["also", "named", "alias"] in [line.split() for line in out.splitlines()]
    assert f"process {os.getpid()} at 127.0.0.1:" in out
    assert "(2 pins)" in out
    pins[0].close()
    client.publish({"alias": client.create_map("other")}, replace=True)
    described = cli("info", "m", "--json").json
    assert (described["names"], [each["pins"] for each in described["holders"]]) == (["m"], [1])
    assert described in cli("ls", "--json").json
    pins[1].close()
    assert cli("info", "m", "--json").json["holders"] == []


def test_a_holders_own_words_stay_text(cli, client, server, container):
    client.create_map("m")
    with Stubs(server.address) as stubs:
        pin = Pin(lease=stubs.Grant(GrantRequest(client="a\nuid \x1b[2J" + "x" * 999)).id, number=1)
        stubs.AddPins(AddPinsRequest(resources=[Ref(container=container, name="m")], pins=[pin]))
    (line,) = [line for line in cli("info", "m").out.splitlines() if "xxx" in line]
    assert line.startswith("pinned by")
    assert line.isprintable()
    assert len(line) < 300
