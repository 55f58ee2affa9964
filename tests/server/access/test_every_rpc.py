"""Walks the protos, and not the access table, so that a new RPC or field is tested unasked."""

import itertools

import pytest
from google.protobuf.message_factory import GetMessageClass

from tensortable_core.proto.leases_pb2 import AddPinsRequest, GrantRequest
from tensortable_core.proto.resource_pb2 import Destination, Pin, Ref
from tensortable_core.proto.tunnel_pb2 import Frame
from tensortable_core.wire import methods
from tensortable_server.access import rules
from tests.support.plain import RPCS
from tests.support.tokens import Guarded

CALLS = sorted(RPCS.keys() - {"Exchange"})
ADMIN = {"Reset", "Backup"}
# They touch no container. The tests of leases and listings cover them.
FOR_ANY_TOKEN = {"Grant", "Renew", "Revoke", "RemovePins", "ListContainers"}
# The level that each needs on all containers.
FOR_OPERATORS = {"GetNames": "read", "Status": "read", "Drain": "admin", "Rebalance": "admin"}
FOR_OPERATORS |= dict.fromkeys(
    ("AcceptLoss", "Heartbeat", "Replicate", "ReplicateInParts"), "admin"
)
FOR_OPERATORS |= {"ListKept": "read", "ReadKept": "admin", "DiscardKept": "admin"}
DENIED = ("PERMISSION_DENIED", "NOT_GRANTED")
REFUSALS = ("PERMISSION_DENIED", "UNAUTHENTICATED")
numbers = itertools.count(1)

every_call = pytest.mark.parametrize("name", CALLS)
both_ways = pytest.mark.parametrize("tunnelled", [False, True], ids=["plain", "tunnelled"])


class World:
    def __init__(self, guarded):
        self.guarded = guarded
        self.stubs = {
            who: guarded.stubs(guarded.token(grants))
            for who, grants in {
                "reader": {"ours": "read"},
                "writer": {"ours": "write"},
                "admin": {"ours": "admin"},
                "other admin": {"ours": "admin"},
                "stranger": {"theirs": "admin", "our": "admin", "ours/x": "admin"},
                "mixed": {"ours": "admin", "theirs": "read"},
                **{f"* {level}": {"*": level} for level in ("read", "write", "admin")},
            }.items()
        }

    def restock(self):
        self.uids = {
            container: self.guarded.admin.container(container).create_map("m").info().uid
            for container in ("ours", "theirs")
        }

    def lease(self, who):
        return self.stubs[who].Grant(GrantRequest()).id

    def pin(self, who, container):
        pin = Pin(lease=self.lease(who), number=next(numbers))
        ref = Ref(container=container, name="m")
        self.stubs[who].AddPins(AddPinsRequest(resources=[ref], pins=[pin]))
        return pin


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Guarded(tmp_path_factory.mktemp("tokens")) as guarded:
        yield World(guarded)


@pytest.fixture
def world(running):
    running.restock()
    return running


def fill(message):
    """Aims every field that can be aimed at "ours". Yields each, with the message it is in."""
    for field in message.DESCRIPTOR.fields:
        value, kind = getattr(message, field.name), field.message_type
        if field.name == "container":
            message.container = "ours"
            yield message, message
        elif kind is None or kind.name in ("Tensor", "WriteId", "Spec"):
            continue
        elif kind.name == "Field":
            value.add(name="new", dtype="DTYPE_INT8")
        elif kind.GetOptions().map_entry:
            if kind.fields_by_name["value"].message_type:
                value["new"].CopyFrom(Ref(container="ours", name="m"))
                yield value["new"], message
        elif kind.name == "Step":
            for call in kind.oneofs_by_name["call"].fields:
                inner = getattr(value.add(), call.name)
                # A batch of reads has no write id, and refuses writing steps from everybody.
                if is_write(inner) and not is_write(message):
                    del value[-1]
                else:
                    yield from fill(inner)
        else:
            value = value.add() if hasattr(value, "add") else value
            if isinstance(value, Ref | Destination):
                value.container, value.name = "ours", "m"
                yield value, message
            elif not isinstance(value, Pin):
                assert not list(fill(value)), f"the guard does not look inside {field.full_name}"


def is_write(message):
    return "write_id" in message.DESCRIPTOR.fields_by_name


def request_for(name):
    request = GetMessageClass(RPCS[name].input_type)()
    return request, list(fill(request))


def variants(name):
    """For each aimed field: a fresh request, that field, and whether it is written through."""
    for index in range(len(request_for(name)[1])):
        request, sites = request_for(name)
        site, parent = sites[index]
        if name == "Commit" and site is not request.resource:
            # One of two choices, and filling the second cleared the first.
            site = request.destination if isinstance(site, Destination) else request.table
            site.container, site.name = "ours", "m"
        is_source = (
            isinstance(site, Ref)
            and name not in ("Commit", "CommitLoad")
            and (
                name in ("AddPins", "Publish") or "destination" in parent.DESCRIPTOR.fields_by_name
            )
        )
        yield request, site, is_write(parent) and not is_source


@both_ways
@every_call
def test_no_token_and_an_unknown_token_are_refused(world, name, tunnelled):
    for token, reason in ((None, "NO_TOKEN"), ("tt_unknown", "BAD_TOKEN")):
        stubs = world.stubs.get(reason) or world.stubs.setdefault(
            reason, world.guarded.stubs(token)
        )
        outcome = stubs.outcome(name, request_for(name)[0], tunnelled=tunnelled)
        assert outcome[:2] == ("UNAUTHENTICATED", reason)


def test_the_tunnel_itself_needs_a_token(world):
    stubs = world.guarded.stubs(None)
    assert stubs.refusal("Exchange")[:2] == ("UNAUTHENTICATED", "NO_TOKEN")
    assert stubs.refusal("Exchange", Frame(method="/a/b", last=True)).reason == "NO_TOKEN"


# They have no write id, but change a resource or hold up its writers.
WRITERS_ONLY = {"PauseSteps", "CountSteps", "RaiseSteps", "Reshard", "ReadFenced", "ListHandovers"}


@both_ways
@every_call
def test_each_level_allows_just_what_it_says(world, name, tunnelled):
    request, sites = request_for(name)
    assert bool(sites) == (name not in {*FOR_ANY_TOKEN, *FOR_OPERATORS} - {"AcceptLoss"})
    writes = (is_write(request) and name != "AddPins") or name in WRITERS_ONLY
    expected = {
        "stranger": name in FOR_ANY_TOKEN,
        "reader": not writes and name not in ADMIN,
        "writer": name not in ADMIN,
        "admin": True,
    }
    if level := FOR_OPERATORS.get(name):
        expected = dict.fromkeys(expected, False)
        expected |= {"* read": level == "read", "* write": level == "read", "* admin": True}
    for who, is_allowed in expected.items():
        outcome = world.stubs[who].outcome(name, request, tunnelled=tunnelled)
        assert outcome.code not in REFUSALS if is_allowed else outcome[:2] == DENIED, who


@both_ways
@every_call
def test_no_one_field_leads_into_another_container(world, name, tunnelled):
    def outcome(who, request):
        return world.stubs[who].outcome(name, request, tunnelled=tunnelled)

    for request, site, is_written in variants(name):
        site.container = "theirs"
        present = outcome("admin", request)
        assert present[:2] == DENIED
        if is_written:
            assert outcome("mixed", request)[:2] == DENIED
        if isinstance(site, Ref | Destination):
            site.name = "absent"
            assert outcome("admin", request) == present
        if isinstance(site, Ref):
            site.name, site.uid = "", world.uids["theirs"]
            assert outcome("admin", request) == present
        site.container = ""
        assert outcome("admin", request)[:2] == DENIED


@both_ways
@every_call
def test_a_pin_gives_no_more_than_its_token_has(world, name, tunnelled):
    for request, site, is_written in variants(name):
        if isinstance(site, Ref | Destination):
            site.pin.CopyFrom(world.pin("other admin", "ours"))
            assert world.stubs["admin"].outcome(name, request, tunnelled=tunnelled)[:2] == DENIED
        if isinstance(site, Ref) and is_written:
            site.pin.CopyFrom(world.pin("mixed", "theirs"))
            for step in reversed(getattr(request, "steps", ())):
                if step.ListFields()[0][1].DESCRIPTOR.name.startswith(("Find", "Emb", "Pool")):
                    request.steps.remove(step)
            for site.container in ("ours", "theirs", ""):
                outcome = world.stubs["mixed"].outcome(name, request, tunnelled=tunnelled)
                # It is the catalog that sees through this one, and a lone server has no Commit.
                assert outcome[:2] == DENIED or outcome.reason == "NOT_A_CLUSTER"


@both_ways
@pytest.mark.parametrize("name", ["Renew", "Revoke", "RemovePins", "AddPins"])
def test_a_lease_is_its_own_tokens(world, name, tunnelled):
    request, _ = request_for(name)
    lease = world.lease("reader")
    (request.pins[0] if name.endswith("Pins") else request).lease = lease
    assert world.stubs["admin"].outcome(name, request, tunnelled=tunnelled)[:2] == DENIED
    assert world.stubs["reader"].outcome(name, request, tunnelled=tunnelled).code == "OK"


@both_ways
def test_a_method_or_step_with_no_rule_is_refused(world, monkeypatch, tunnelled):
    monkeypatch.delitem(rules.RULES, methods.STREAM_FIND)
    monkeypatch.delitem(methods.STEPS, "pool")
    for name in ("StreamFind", "RunBatch"):
        outcome = world.stubs["admin"].outcome(name, request_for(name)[0], tunnelled=tunnelled)
        assert outcome[:2] == DENIED
