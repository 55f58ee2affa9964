from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Combiner(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    COMBINER_SUM: _ClassVar[Combiner]
    COMBINER_MEAN: _ClassVar[Combiner]
    COMBINER_SQRTN: _ClassVar[Combiner]
    COMBINER_MAX: _ClassVar[Combiner]
COMBINER_SUM: Combiner
COMBINER_MEAN: Combiner
COMBINER_SQRTN: Combiner
COMBINER_MAX: Combiner

class PoolRequest(_message.Message):
    __slots__ = ("resource", "keys", "offsets", "combiner", "weights", "max_norm", "padding_id", "skip_missing")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    COMBINER_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    MAX_NORM_FIELD_NUMBER: _ClassVar[int]
    PADDING_ID_FIELD_NUMBER: _ClassVar[int]
    SKIP_MISSING_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    offsets: _tensor_pb2.Tensor
    combiner: Combiner
    weights: _tensor_pb2.Tensor
    max_norm: float
    padding_id: int
    skip_missing: bool
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., offsets: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., combiner: _Optional[_Union[Combiner, str]] = ..., weights: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max_norm: _Optional[float] = ..., padding_id: _Optional[int] = ..., skip_missing: bool = ...) -> None: ...

class PoolResponse(_message.Message):
    __slots__ = ("rows",)
    ROWS_FIELD_NUMBER: _ClassVar[int]
    rows: _tensor_pb2.Tensor
    def __init__(self, rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ScanRequest(_message.Message):
    __slots__ = ("resource", "with_checksum")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    WITH_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    with_checksum: bool
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., with_checksum: bool = ...) -> None: ...

class ScanResponse(_message.Message):
    __slots__ = ("keys", "values", "size", "checksum")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    keys: _tensor_pb2.Tensor
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    size: int
    checksum: int
    def __init__(self, keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., size: _Optional[int] = ..., checksum: _Optional[int] = ...) -> None: ...
