from tensortable_core.proto import cluster_pb2 as _cluster_pb2
from tensortable_core.proto import resource_pb2 as _resource_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HeadRecord(_message.Message):
    __slots__ = ("catalog_id", "format", "version", "restores", "nonce", "moved_at", "unconfirmed_since")
    CATALOG_ID_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    MOVED_AT_FIELD_NUMBER: _ClassVar[int]
    UNCONFIRMED_SINCE_FIELD_NUMBER: _ClassVar[int]
    catalog_id: str
    format: int
    version: int
    restores: int
    nonce: bytes
    moved_at: int
    unconfirmed_since: int
    def __init__(self, catalog_id: _Optional[str] = ..., format: _Optional[int] = ..., version: _Optional[int] = ..., restores: _Optional[int] = ..., nonce: _Optional[bytes] = ..., moved_at: _Optional[int] = ..., unconfirmed_since: _Optional[int] = ...) -> None: ...

class EtcdLogRecord(_message.Message):
    __slots__ = ("cluster_id", "index")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    cluster_id: int
    index: int
    def __init__(self, cluster_id: _Optional[int] = ..., index: _Optional[int] = ...) -> None: ...

class RestoreRecord(_message.Message):
    __slots__ = ("awaited", "reported")
    class AwaitedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    AWAITED_FIELD_NUMBER: _ClassVar[int]
    REPORTED_FIELD_NUMBER: _ClassVar[int]
    awaited: _containers.ScalarMap[str, str]
    reported: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, awaited: _Optional[_Mapping[str, str]] = ..., reported: _Optional[_Iterable[str]] = ...) -> None: ...

class LinkRecord(_message.Message):
    __slots__ = ("uid", "version")
    UID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    uid: str
    version: int
    def __init__(self, uid: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class ResourceRecord(_message.Message):
    __slots__ = ("container", "spec", "data_id", "shards", "shard_count", "replica_count", "sharding", "is_committed", "size", "nbytes", "is_freed", "moves", "tombstones", "version", "min_copies", "restores", "generation", "fence")
    class Tombstone(_message.Message):
        __slots__ = ("shard", "node")
        SHARD_FIELD_NUMBER: _ClassVar[int]
        NODE_FIELD_NUMBER: _ClassVar[int]
        shard: int
        node: str
        def __init__(self, shard: _Optional[int] = ..., node: _Optional[str] = ...) -> None: ...
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    DATA_ID_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    SHARD_COUNT_FIELD_NUMBER: _ClassVar[int]
    REPLICA_COUNT_FIELD_NUMBER: _ClassVar[int]
    SHARDING_FIELD_NUMBER: _ClassVar[int]
    IS_COMMITTED_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    NBYTES_FIELD_NUMBER: _ClassVar[int]
    IS_FREED_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    TOMBSTONES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MIN_COPIES_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    FENCE_FIELD_NUMBER: _ClassVar[int]
    container: str
    spec: _resource_pb2.Spec
    data_id: str
    shards: _containers.RepeatedCompositeFieldContainer[_cluster_pb2.Replicas]
    shard_count: int
    replica_count: int
    sharding: int
    is_committed: bool
    size: int
    nbytes: int
    is_freed: bool
    moves: _containers.RepeatedCompositeFieldContainer[_cluster_pb2.Move]
    tombstones: _containers.RepeatedCompositeFieldContainer[ResourceRecord.Tombstone]
    version: int
    min_copies: int
    restores: int
    generation: int
    fence: int
    def __init__(self, container: _Optional[str] = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ..., data_id: _Optional[str] = ..., shards: _Optional[_Iterable[_Union[_cluster_pb2.Replicas, _Mapping]]] = ..., shard_count: _Optional[int] = ..., replica_count: _Optional[int] = ..., sharding: _Optional[int] = ..., is_committed: bool = ..., size: _Optional[int] = ..., nbytes: _Optional[int] = ..., is_freed: bool = ..., moves: _Optional[_Iterable[_Union[_cluster_pb2.Move, _Mapping]]] = ..., tombstones: _Optional[_Iterable[_Union[ResourceRecord.Tombstone, _Mapping]]] = ..., version: _Optional[int] = ..., min_copies: _Optional[int] = ..., restores: _Optional[int] = ..., generation: _Optional[int] = ..., fence: _Optional[int] = ...) -> None: ...

class LeaseRecord(_message.Message):
    __slots__ = ("etcd_lease", "client", "address", "owner", "seconds")
    ETCD_LEASE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    etcd_lease: int
    client: str
    address: str
    owner: bytes
    seconds: float
    def __init__(self, etcd_lease: _Optional[int] = ..., client: _Optional[str] = ..., address: _Optional[str] = ..., owner: _Optional[bytes] = ..., seconds: _Optional[float] = ...) -> None: ...

class NameLeaseRecord(_message.Message):
    __slots__ = ("address", "witnesses", "version", "revoked_at")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    WITNESSES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REVOKED_AT_FIELD_NUMBER: _ClassVar[int]
    address: str
    witnesses: _containers.RepeatedScalarFieldContainer[str]
    version: int
    revoked_at: int
    def __init__(self, address: _Optional[str] = ..., witnesses: _Optional[_Iterable[str]] = ..., version: _Optional[int] = ..., revoked_at: _Optional[int] = ...) -> None: ...

class ReceiptRecord(_message.Message):
    __slots__ = ("sequence", "reply")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    reply: bytes
    def __init__(self, sequence: _Optional[int] = ..., reply: _Optional[bytes] = ...) -> None: ...
