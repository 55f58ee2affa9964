from tensortable_core.proto import changes_pb2 as _changes_pb2
from tensortable_core.proto import cluster_pb2 as _cluster_pb2
from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ReshardRequest(_message.Message):
    __slots__ = ("resource", "shard_count")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    SHARD_COUNT_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    shard_count: int
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., shard_count: _Optional[int] = ...) -> None: ...

class TransferRequest(_message.Message):
    __slots__ = ("write_id", "resource", "keys", "values", "state", "progress")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    state: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    progress: _training_pb2.Progress
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., state: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ...) -> None: ...

class FenceRequest(_message.Message):
    __slots__ = ("write_id", "resource", "lift")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    LIFT_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    lift: int
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., lift: _Optional[int] = ...) -> None: ...

class SwapRequest(_message.Message):
    __slots__ = ("write_id", "resource", "successor", "fence", "handover", "epochs")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    SUCCESSOR_FIELD_NUMBER: _ClassVar[int]
    FENCE_FIELD_NUMBER: _ClassVar[int]
    HANDOVER_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    successor: _resource_pb2.Ref
    fence: int
    handover: Handover
    epochs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., successor: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., fence: _Optional[int] = ..., handover: _Optional[_Union[Handover, _Mapping]] = ..., epochs: _Optional[_Iterable[int]] = ...) -> None: ...

class Handover(_message.Message):
    __slots__ = ("generation", "shards")
    class Receipts(_message.Message):
        __slots__ = ("writers", "sequences", "replies")
        class RepliesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: int
            value: bytes
            def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
        WRITERS_FIELD_NUMBER: _ClassVar[int]
        SEQUENCES_FIELD_NUMBER: _ClassVar[int]
        REPLIES_FIELD_NUMBER: _ClassVar[int]
        writers: _containers.RepeatedScalarFieldContainer[int]
        sequences: _containers.RepeatedScalarFieldContainer[int]
        replies: _containers.ScalarMap[int, bytes]
        def __init__(self, writers: _Optional[_Iterable[int]] = ..., sequences: _Optional[_Iterable[int]] = ..., replies: _Optional[_Mapping[int, bytes]] = ...) -> None: ...
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    generation: int
    shards: _containers.RepeatedCompositeFieldContainer[Handover.Receipts]
    def __init__(self, generation: _Optional[int] = ..., shards: _Optional[_Iterable[_Union[Handover.Receipts, _Mapping]]] = ...) -> None: ...

class HandoversRequest(_message.Message):
    __slots__ = ("resource", "least_version", "generation")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    LEAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    least_version: int
    generation: int
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., least_version: _Optional[int] = ..., generation: _Optional[int] = ...) -> None: ...

class Handovers(_message.Message):
    __slots__ = ("handovers",)
    HANDOVERS_FIELD_NUMBER: _ClassVar[int]
    handovers: _containers.RepeatedCompositeFieldContainer[Handover]
    def __init__(self, handovers: _Optional[_Iterable[_Union[Handover, _Mapping]]] = ...) -> None: ...
