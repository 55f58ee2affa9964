from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Node(_message.Message):
    __slots__ = ("id", "address", "is_up", "is_draining")
    ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    IS_UP_FIELD_NUMBER: _ClassVar[int]
    IS_DRAINING_FIELD_NUMBER: _ClassVar[int]
    id: str
    address: str
    is_up: bool
    is_draining: bool
    def __init__(self, id: _Optional[str] = ..., address: _Optional[str] = ..., is_up: bool = ..., is_draining: bool = ...) -> None: ...

class Replicas(_message.Message):
    __slots__ = ("nodes", "followers", "in_sync", "epoch", "revision", "min_copies")
    NODES_FIELD_NUMBER: _ClassVar[int]
    FOLLOWERS_FIELD_NUMBER: _ClassVar[int]
    IN_SYNC_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    MIN_COPIES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    followers: _containers.RepeatedScalarFieldContainer[str]
    in_sync: _containers.RepeatedScalarFieldContainer[str]
    epoch: int
    revision: int
    min_copies: int
    def __init__(self, nodes: _Optional[_Iterable[str]] = ..., followers: _Optional[_Iterable[str]] = ..., in_sync: _Optional[_Iterable[str]] = ..., epoch: _Optional[int] = ..., revision: _Optional[int] = ..., min_copies: _Optional[int] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ("description", "data_id", "shards", "shard_count", "replica_count", "version", "name_version", "sharding", "is_unconfirmed", "generation")
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    DATA_ID_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    SHARD_COUNT_FIELD_NUMBER: _ClassVar[int]
    REPLICA_COUNT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_VERSION_FIELD_NUMBER: _ClassVar[int]
    SHARDING_FIELD_NUMBER: _ClassVar[int]
    IS_UNCONFIRMED_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    description: _resource_pb2.Description
    data_id: str
    shards: _containers.RepeatedCompositeFieldContainer[Replicas]
    shard_count: int
    replica_count: int
    version: int
    name_version: int
    sharding: int
    is_unconfirmed: bool
    generation: int
    def __init__(self, description: _Optional[_Union[_resource_pb2.Description, _Mapping]] = ..., data_id: _Optional[str] = ..., shards: _Optional[_Iterable[_Union[Replicas, _Mapping]]] = ..., shard_count: _Optional[int] = ..., replica_count: _Optional[int] = ..., version: _Optional[int] = ..., name_version: _Optional[int] = ..., sharding: _Optional[int] = ..., is_unconfirmed: bool = ..., generation: _Optional[int] = ...) -> None: ...

class Layouts(_message.Message):
    __slots__ = ("layouts", "nodes", "version", "created")
    LAYOUTS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    layouts: _containers.RepeatedCompositeFieldContainer[Layout]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    version: int
    created: _resource_pb2.Description
    def __init__(self, layouts: _Optional[_Iterable[_Union[Layout, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., version: _Optional[int] = ..., created: _Optional[_Union[_resource_pb2.Description, _Mapping]] = ...) -> None: ...

class ResolveRequest(_message.Message):
    __slots__ = ("resources", "least_version", "confirm", "uncommitted")
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    LEAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    CONFIRM_FIELD_NUMBER: _ClassVar[int]
    UNCOMMITTED_FIELD_NUMBER: _ClassVar[int]
    resources: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Ref]
    least_version: int
    confirm: bool
    uncommitted: bool
    def __init__(self, resources: _Optional[_Iterable[_Union[_resource_pb2.Ref, _Mapping]]] = ..., least_version: _Optional[int] = ..., confirm: bool = ..., uncommitted: bool = ...) -> None: ...

class ResolveWriteRequest(_message.Message):
    __slots__ = ("write_id", "resources")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resources: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Ref]
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resources: _Optional[_Iterable[_Union[_resource_pb2.Ref, _Mapping]]] = ...) -> None: ...

class WriteTargets(_message.Message):
    __slots__ = ("resources", "nodes", "version")
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    resources: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Ref]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    version: int
    def __init__(self, resources: _Optional[_Iterable[_Union[_resource_pb2.Ref, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., version: _Optional[int] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("container", "least_version", "with_unnamed")
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    LEAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    WITH_UNNAMED_FIELD_NUMBER: _ClassVar[int]
    container: str
    least_version: int
    with_unnamed: bool
    def __init__(self, container: _Optional[str] = ..., least_version: _Optional[int] = ..., with_unnamed: bool = ...) -> None: ...

class AllocateRequest(_message.Message):
    __slots__ = ("write_id", "destination", "spec", "shard_count", "replica_count", "without_rows", "first_nodes", "avoided_nodes", "takes_default_replicas", "is_successor")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SHARD_COUNT_FIELD_NUMBER: _ClassVar[int]
    REPLICA_COUNT_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_ROWS_FIELD_NUMBER: _ClassVar[int]
    FIRST_NODES_FIELD_NUMBER: _ClassVar[int]
    AVOIDED_NODES_FIELD_NUMBER: _ClassVar[int]
    TAKES_DEFAULT_REPLICAS_FIELD_NUMBER: _ClassVar[int]
    IS_SUCCESSOR_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    destination: _resource_pb2.Destination
    spec: _resource_pb2.Spec
    shard_count: int
    replica_count: int
    without_rows: bool
    first_nodes: _containers.RepeatedScalarFieldContainer[str]
    avoided_nodes: _containers.RepeatedScalarFieldContainer[str]
    takes_default_replicas: bool
    is_successor: bool
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ..., shard_count: _Optional[int] = ..., replica_count: _Optional[int] = ..., without_rows: bool = ..., first_nodes: _Optional[_Iterable[str]] = ..., avoided_nodes: _Optional[_Iterable[str]] = ..., takes_default_replicas: bool = ..., is_successor: bool = ...) -> None: ...

class CommitRequest(_message.Message):
    __slots__ = ("write_id", "resource", "size", "nbytes", "destination", "table", "replace", "creation_id", "last_write", "progress")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    NBYTES_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    CREATION_ID_FIELD_NUMBER: _ClassVar[int]
    LAST_WRITE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    size: int
    nbytes: int
    destination: _resource_pb2.Destination
    table: _resource_pb2.Ref
    replace: bool
    creation_id: _resource_pb2.WriteId
    last_write: int
    progress: _training_pb2.Progress
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., size: _Optional[int] = ..., nbytes: _Optional[int] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., table: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., replace: bool = ..., creation_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., last_write: _Optional[int] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ...) -> None: ...

class NamesRequest(_message.Message):
    __slots__ = ("least_version", "known_version")
    LEAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    KNOWN_VERSION_FIELD_NUMBER: _ClassVar[int]
    least_version: int
    known_version: int
    def __init__(self, least_version: _Optional[int] = ..., known_version: _Optional[int] = ...) -> None: ...

class Names(_message.Message):
    __slots__ = ("node", "catalog_id", "restores", "version", "digests", "holders", "witnesses")
    class HoldersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NODE_FIELD_NUMBER: _ClassVar[int]
    CATALOG_ID_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    WITNESSES_FIELD_NUMBER: _ClassVar[int]
    node: str
    catalog_id: str
    restores: int
    version: int
    digests: _containers.RepeatedScalarFieldContainer[int]
    holders: _containers.ScalarMap[str, str]
    witnesses: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, node: _Optional[str] = ..., catalog_id: _Optional[str] = ..., restores: _Optional[int] = ..., version: _Optional[int] = ..., digests: _Optional[_Iterable[int]] = ..., holders: _Optional[_Mapping[str, str]] = ..., witnesses: _Optional[_Iterable[str]] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ("least_version", "checkup_only")
    LEAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKUP_ONLY_FIELD_NUMBER: _ClassVar[int]
    least_version: int
    checkup_only: bool
    def __init__(self, least_version: _Optional[int] = ..., checkup_only: bool = ...) -> None: ...

class DrainRequest(_message.Message):
    __slots__ = ("node", "undo", "replan_stuck")
    NODE_FIELD_NUMBER: _ClassVar[int]
    UNDO_FIELD_NUMBER: _ClassVar[int]
    REPLAN_STUCK_FIELD_NUMBER: _ClassVar[int]
    node: str
    undo: bool
    replan_stuck: bool
    def __init__(self, node: _Optional[str] = ..., undo: bool = ..., replan_stuck: bool = ...) -> None: ...

class RebalanceRequest(_message.Message):
    __slots__ = ("replan_stuck",)
    REPLAN_STUCK_FIELD_NUMBER: _ClassVar[int]
    replan_stuck: bool
    def __init__(self, replan_stuck: bool = ...) -> None: ...

class SetReplicasRequest(_message.Message):
    __slots__ = ("write_id", "resource", "replica_count", "min_copies")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    REPLICA_COUNT_FIELD_NUMBER: _ClassVar[int]
    MIN_COPIES_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    replica_count: int
    min_copies: int
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., replica_count: _Optional[int] = ..., min_copies: _Optional[int] = ...) -> None: ...

class AcceptLossRequest(_message.Message):
    __slots__ = ("resource", "shard")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    shard: int
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., shard: _Optional[int] = ...) -> None: ...

class Move(_message.Message):
    __slots__ = ("shard", "target", "source", "failed_targets", "problem", "is_handover")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    FAILED_TARGETS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    IS_HANDOVER_FIELD_NUMBER: _ClassVar[int]
    shard: int
    target: str
    source: str
    failed_targets: _containers.RepeatedScalarFieldContainer[str]
    problem: str
    is_handover: bool
    def __init__(self, shard: _Optional[int] = ..., target: _Optional[str] = ..., source: _Optional[str] = ..., failed_targets: _Optional[_Iterable[str]] = ..., problem: _Optional[str] = ..., is_handover: bool = ...) -> None: ...

class Checkup(_message.Message):
    __slots__ = ("node", "damage", "kept_shards", "problem", "nbytes", "unreached_peers", "primaries", "waiting", "version", "memory_bytes", "memory_limit_bytes", "disk_bytes", "disk_free_bytes", "storage_failed")
    class Damage(_message.Message):
        __slots__ = ("uid", "shard", "problem")
        UID_FIELD_NUMBER: _ClassVar[int]
        SHARD_FIELD_NUMBER: _ClassVar[int]
        PROBLEM_FIELD_NUMBER: _ClassVar[int]
        uid: str
        shard: int
        problem: str
        def __init__(self, uid: _Optional[str] = ..., shard: _Optional[int] = ..., problem: _Optional[str] = ...) -> None: ...
    class Primary(_message.Message):
        __slots__ = ("uid", "shard", "read_problem", "write_problem", "position", "lag", "problems")
        class LagEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        class ProblemsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        UID_FIELD_NUMBER: _ClassVar[int]
        SHARD_FIELD_NUMBER: _ClassVar[int]
        READ_PROBLEM_FIELD_NUMBER: _ClassVar[int]
        WRITE_PROBLEM_FIELD_NUMBER: _ClassVar[int]
        POSITION_FIELD_NUMBER: _ClassVar[int]
        LAG_FIELD_NUMBER: _ClassVar[int]
        PROBLEMS_FIELD_NUMBER: _ClassVar[int]
        uid: str
        shard: int
        read_problem: str
        write_problem: str
        position: int
        lag: _containers.ScalarMap[str, int]
        problems: _containers.ScalarMap[str, str]
        def __init__(self, uid: _Optional[str] = ..., shard: _Optional[int] = ..., read_problem: _Optional[str] = ..., write_problem: _Optional[str] = ..., position: _Optional[int] = ..., lag: _Optional[_Mapping[str, int]] = ..., problems: _Optional[_Mapping[str, str]] = ...) -> None: ...
    class Waiting(_message.Message):
        __slots__ = ("uid", "shard", "problem")
        UID_FIELD_NUMBER: _ClassVar[int]
        SHARD_FIELD_NUMBER: _ClassVar[int]
        PROBLEM_FIELD_NUMBER: _ClassVar[int]
        uid: str
        shard: int
        problem: str
        def __init__(self, uid: _Optional[str] = ..., shard: _Optional[int] = ..., problem: _Optional[str] = ...) -> None: ...
    class NbytesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class UnreachedPeersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NODE_FIELD_NUMBER: _ClassVar[int]
    DAMAGE_FIELD_NUMBER: _ClassVar[int]
    KEPT_SHARDS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    NBYTES_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_PEERS_FIELD_NUMBER: _ClassVar[int]
    PRIMARIES_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    STORAGE_FAILED_FIELD_NUMBER: _ClassVar[int]
    node: str
    damage: _containers.RepeatedCompositeFieldContainer[Checkup.Damage]
    kept_shards: int
    problem: str
    nbytes: _containers.ScalarMap[str, int]
    unreached_peers: _containers.ScalarMap[str, str]
    primaries: _containers.RepeatedCompositeFieldContainer[Checkup.Primary]
    waiting: _containers.RepeatedCompositeFieldContainer[Checkup.Waiting]
    version: str
    memory_bytes: int
    memory_limit_bytes: int
    disk_bytes: int
    disk_free_bytes: int
    storage_failed: bool
    def __init__(self, node: _Optional[str] = ..., damage: _Optional[_Iterable[_Union[Checkup.Damage, _Mapping]]] = ..., kept_shards: _Optional[int] = ..., problem: _Optional[str] = ..., nbytes: _Optional[_Mapping[str, int]] = ..., unreached_peers: _Optional[_Mapping[str, str]] = ..., primaries: _Optional[_Iterable[_Union[Checkup.Primary, _Mapping]]] = ..., waiting: _Optional[_Iterable[_Union[Checkup.Waiting, _Mapping]]] = ..., version: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., memory_limit_bytes: _Optional[int] = ..., disk_bytes: _Optional[int] = ..., disk_free_bytes: _Optional[int] = ..., storage_failed: bool = ...) -> None: ...

class ClusterStatus(_message.Message):
    __slots__ = ("nodes", "resources", "version", "catalog_problem", "checkups", "blocking_nodes")
    class Resource(_message.Message):
        __slots__ = ("layout", "moves", "nbytes")
        LAYOUT_FIELD_NUMBER: _ClassVar[int]
        MOVES_FIELD_NUMBER: _ClassVar[int]
        NBYTES_FIELD_NUMBER: _ClassVar[int]
        layout: Layout
        moves: _containers.RepeatedCompositeFieldContainer[Move]
        nbytes: int
        def __init__(self, layout: _Optional[_Union[Layout, _Mapping]] = ..., moves: _Optional[_Iterable[_Union[Move, _Mapping]]] = ..., nbytes: _Optional[int] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CATALOG_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    CHECKUPS_FIELD_NUMBER: _ClassVar[int]
    BLOCKING_NODES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    resources: _containers.RepeatedCompositeFieldContainer[ClusterStatus.Resource]
    version: int
    catalog_problem: str
    checkups: _containers.RepeatedCompositeFieldContainer[Checkup]
    blocking_nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., resources: _Optional[_Iterable[_Union[ClusterStatus.Resource, _Mapping]]] = ..., version: _Optional[int] = ..., catalog_problem: _Optional[str] = ..., checkups: _Optional[_Iterable[_Union[Checkup, _Mapping]]] = ..., blocking_nodes: _Optional[_Iterable[str]] = ...) -> None: ...
