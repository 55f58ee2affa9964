"""The table of methods agrees with the protos."""

from tensortable_core.wire import methods
from tests.support.plain import RPCS, path_of

LISTED = [value for value in vars(methods).values() if isinstance(value, methods.Method)]


def test_every_rpc_is_listed_once_with_its_message_types():
    listed = [(each.path, each.request.DESCRIPTOR, each.response.DESCRIPTOR) for each in LISTED]
    declared = [(path_of(rpc), rpc.input_type, rpc.output_type) for rpc in RPCS.values()]
    assert sorted(listed) == sorted(each for each in declared if "Tunnel" not in each[0])


def test_the_tunnel_has_its_declared_path():
    assert path_of(RPCS["Exchange"]) == f"/{methods.TUNNEL_SERVICE}/{methods.TUNNEL_METHOD}"
