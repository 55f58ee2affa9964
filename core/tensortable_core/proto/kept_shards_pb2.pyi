from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import rows_pb2 as _rows_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class KeptRequest(_message.Message):
    __slots__ = ("data_id",)
    DATA_ID_FIELD_NUMBER: _ClassVar[int]
    data_id: str
    def __init__(self, data_id: _Optional[str] = ...) -> None: ...

class KeptShard(_message.Message):
    __slots__ = ("node", "data_id", "number", "description", "shard_count")
    NODE_FIELD_NUMBER: _ClassVar[int]
    DATA_ID_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    SHARD_COUNT_FIELD_NUMBER: _ClassVar[int]
    node: str
    data_id: str
    number: int
    description: _resource_pb2.Description
    shard_count: int
    def __init__(self, node: _Optional[str] = ..., data_id: _Optional[str] = ..., number: _Optional[int] = ..., description: _Optional[_Union[_resource_pb2.Description, _Mapping]] = ..., shard_count: _Optional[int] = ...) -> None: ...

class KeptList(_message.Message):
    __slots__ = ("shards", "unasked_nodes")
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    UNASKED_NODES_FIELD_NUMBER: _ClassVar[int]
    shards: _containers.RepeatedCompositeFieldContainer[KeptShard]
    unasked_nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, shards: _Optional[_Iterable[_Union[KeptShard, _Mapping]]] = ..., unasked_nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class ReadKeptRequest(_message.Message):
    __slots__ = ("node", "uid", "spec")
    NODE_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    node: str
    uid: str
    spec: _resource_pb2.Spec
    def __init__(self, node: _Optional[str] = ..., uid: _Optional[str] = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ...) -> None: ...
