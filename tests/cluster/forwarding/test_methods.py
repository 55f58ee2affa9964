"""Walks the protos, so that a new RPC is forwarded or is given a reason here."""

from tests.support.plain import RPCS, path_of

OF_THE_CATALOG = "any node serves it from etcd"
NOT_FORWARDED = {
    **dict.fromkeys(("Delete", "Reset", "Publish", "ListContainers"), OF_THE_CATALOG),
    **dict.fromkeys(("AddFields", "SetInitializer"), OF_THE_CATALOG),
    **dict.fromkeys(("Grant", "Renew", "Revoke", "AddPins", "RemovePins"), OF_THE_CATALOG),
    **dict.fromkeys(("Resolve", "ResolveWrite", "List", "Allocate", "Commit"), OF_THE_CATALOG),
    **dict.fromkeys(("Status", "Drain", "Rebalance", "GetNames"), OF_THE_CATALOG),
    **dict.fromkeys(("SetReplicas", "AcceptLoss"), OF_THE_CATALOG),
    **dict.fromkeys(("Heartbeat", "Replicate", "ReplicateInParts"), "it is for one node"),
    **dict.fromkeys(("ListKept", "ReadKept", "DiscardKept"), "each node answers for its own"),
    "Backup": "any node lists the names from etcd, for a caller that reads the shards",
    "PauseSteps": "it is for one node's shards, and a forwarded OpenInstant makes it by itself",
    **dict.fromkeys(("Fence", "Swap", "ListHandovers"), OF_THE_CATALOG),
    **dict.fromkeys(
        ("CountSteps", "RaiseSteps", "ReadFenced", "Transfer"), "it is a router's step"
    ),
    "Exchange": "it carries the other calls",
}


def test_every_rpc_is_forwarded_or_has_a_reason_not_to_be(nodes):
    forwarded = {method.path for method in nodes.servers[0]._service._node.forwarding.ended}
    others = {name for name, rpc in RPCS.items() if path_of(rpc) not in forwarded}
    assert others == NOT_FORWARDED.keys()


def test_a_backup_is_refused_to_a_caller_that_reads_no_shards(stubs):
    assert stubs.refusal("Backup", b"")[:2] == ("FAILED_PRECONDITION", "IN_CLUSTER")
