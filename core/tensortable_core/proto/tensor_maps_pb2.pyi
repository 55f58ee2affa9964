from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tables_pb2 as _tables_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InsertEntryRequest(_message.Message):
    __slots__ = ("write_id", "map", "key", "value", "keep_existing")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    KEEP_EXISTING_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    map: _resource_pb2.Ref
    key: _tensor_pb2.Tensor
    value: _tensor_pb2.Tensor
    keep_existing: bool
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., key: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., keep_existing: bool = ...) -> None: ...

class InsertEntryResponse(_message.Message):
    __slots__ = ("stored",)
    STORED_FIELD_NUMBER: _ClassVar[int]
    stored: bool
    def __init__(self, stored: bool = ...) -> None: ...

class EntryRequest(_message.Message):
    __slots__ = ("map", "key")
    MAP_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    map: _resource_pb2.Ref
    key: _tensor_pb2.Tensor
    def __init__(self, map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., key: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class TensorResponse(_message.Message):
    __slots__ = ("tensor",)
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _tensor_pb2.Tensor
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class EraseEntryRequest(_message.Message):
    __slots__ = ("write_id", "map", "key")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    map: _resource_pb2.Ref
    key: _tensor_pb2.Tensor
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., key: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class HasEntryResponse(_message.Message):
    __slots__ = ("found",)
    FOUND_FIELD_NUMBER: _ClassVar[int]
    found: bool
    def __init__(self, found: bool = ...) -> None: ...

class InsertEntriesRequest(_message.Message):
    __slots__ = ("write_id", "map", "keys", "values", "keep_existing")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    KEEP_EXISTING_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    map: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    values: _tensor_pb2.Tensor
    keep_existing: bool
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., keep_existing: bool = ...) -> None: ...

class LookupEntriesRequest(_message.Message):
    __slots__ = ("map", "keys", "missing_ok")
    MAP_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MISSING_OK_FIELD_NUMBER: _ClassVar[int]
    map: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    missing_ok: bool
    def __init__(self, map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., missing_ok: bool = ...) -> None: ...

class LookupEntriesResponse(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _tensor_pb2.Tensor
    def __init__(self, values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class EraseEntriesRequest(_message.Message):
    __slots__ = ("write_id", "map", "keys", "missing_ok")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MISSING_OK_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    map: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    missing_ok: bool
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., missing_ok: bool = ...) -> None: ...

class ListEntriesRequest(_message.Message):
    __slots__ = ("map", "with_values", "limit")
    MAP_FIELD_NUMBER: _ClassVar[int]
    WITH_VALUES_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    map: _resource_pb2.Ref
    with_values: bool
    limit: int
    def __init__(self, map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., with_values: bool = ..., limit: _Optional[int] = ...) -> None: ...

class Entries(_message.Message):
    __slots__ = ("keys", "values", "count")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    count: int
    def __init__(self, keys: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., count: _Optional[int] = ...) -> None: ...

class StackKeysRequest(_message.Message):
    __slots__ = ("map", "key_dtype")
    MAP_FIELD_NUMBER: _ClassVar[int]
    KEY_DTYPE_FIELD_NUMBER: _ClassVar[int]
    map: _resource_pb2.Ref
    key_dtype: _tensor_pb2.DType
    def __init__(self, map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., key_dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ...) -> None: ...

class CopyMapRequest(_message.Message):
    __slots__ = ("write_id", "map", "destination")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    map: _resource_pb2.Ref
    destination: _resource_pb2.Destination
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ...) -> None: ...

class AddMapsRequest(_message.Message):
    __slots__ = ("write_id", "map", "other", "destination")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    map: _resource_pb2.Ref
    other: _resource_pb2.Ref
    destination: _resource_pb2.Destination
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., other: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ...) -> None: ...

class EncodeMapRequest(_message.Message):
    __slots__ = ("map",)
    MAP_FIELD_NUMBER: _ClassVar[int]
    map: _resource_pb2.Ref
    def __init__(self, map: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ...) -> None: ...

class DecodeMapRequest(_message.Message):
    __slots__ = ("write_id", "destination", "encoded")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    ENCODED_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    destination: _resource_pb2.Destination
    encoded: _tensor_pb2.Tensor
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., encoded: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
