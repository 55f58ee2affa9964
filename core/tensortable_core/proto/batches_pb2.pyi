from tensortable_core.proto import embeddings_pb2 as _embeddings_pb2
from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import rows_pb2 as _rows_pb2
from tensortable_core.proto import tables_pb2 as _tables_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BatchRequest(_message.Message):
    __slots__ = ("steps",)
    STEPS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    def __init__(self, steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ...) -> None: ...

class WriteBatchRequest(_message.Message):
    __slots__ = ("steps", "write_id", "batch_id", "rank", "resources")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    write_id: _resource_pb2.WriteId
    batch_id: _resource_pb2.WriteId
    rank: Rank
    resources: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., batch_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., rank: _Optional[_Union[Rank, _Mapping]] = ..., resources: _Optional[_Iterable[int]] = ...) -> None: ...

class Rank(_message.Message):
    __slots__ = ("group", "sequence", "number", "count")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    group: bytes
    sequence: int
    number: int
    count: int
    def __init__(self, group: _Optional[bytes] = ..., sequence: _Optional[int] = ..., number: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("find", "lookup", "pool", "apply_gradients", "keys_from", "number", "is_alone")
    FIND_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    APPLY_GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FROM_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    IS_ALONE_FIELD_NUMBER: _ClassVar[int]
    find: _tables_pb2.FindRequest
    lookup: _embeddings_pb2.EmbeddingLookupRequest
    pool: _rows_pb2.PoolRequest
    apply_gradients: _rows_pb2.ApplyGradientsRequest
    keys_from: KeysFrom
    number: int
    is_alone: bool
    def __init__(self, find: _Optional[_Union[_tables_pb2.FindRequest, _Mapping]] = ..., lookup: _Optional[_Union[_embeddings_pb2.EmbeddingLookupRequest, _Mapping]] = ..., pool: _Optional[_Union[_rows_pb2.PoolRequest, _Mapping]] = ..., apply_gradients: _Optional[_Union[_rows_pb2.ApplyGradientsRequest, _Mapping]] = ..., keys_from: _Optional[_Union[KeysFrom, _Mapping]] = ..., number: _Optional[int] = ..., is_alone: bool = ...) -> None: ...

class KeysFrom(_message.Message):
    __slots__ = ("step", "field")
    STEP_FIELD_NUMBER: _ClassVar[int]
    FIELD_FIELD_NUMBER: _ClassVar[int]
    step: int
    field: str
    def __init__(self, step: _Optional[int] = ..., field: _Optional[str] = ...) -> None: ...

class BatchResponse(_message.Message):
    __slots__ = ("steps", "tensors")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedScalarFieldContainer[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, steps: _Optional[_Iterable[int]] = ..., tensors: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...
