from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Duplicates(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DUPLICATES_ERROR: _ClassVar[Duplicates]
    DUPLICATES_FIRST: _ClassVar[Duplicates]
    DUPLICATES_LAST: _ClassVar[Duplicates]
    DUPLICATES_AGREE: _ClassVar[Duplicates]
DUPLICATES_ERROR: Duplicates
DUPLICATES_FIRST: Duplicates
DUPLICATES_LAST: Duplicates
DUPLICATES_AGREE: Duplicates

class FindRequest(_message.Message):
    __slots__ = ("table", "keys", "defaults", "fields", "oov_buckets", "with_mask", "oov_range", "selected", "accepts_packed", "accepts_quantized")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    DEFAULTS_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    OOV_BUCKETS_FIELD_NUMBER: _ClassVar[int]
    WITH_MASK_FIELD_NUMBER: _ClassVar[int]
    OOV_RANGE_FIELD_NUMBER: _ClassVar[int]
    SELECTED_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_PACKED_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_QUANTIZED_FIELD_NUMBER: _ClassVar[int]
    table: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    defaults: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    fields: _containers.RepeatedScalarFieldContainer[str]
    oov_buckets: int
    with_mask: bool
    oov_range: IdRange
    selected: _containers.RepeatedScalarFieldContainer[str]
    accepts_packed: bool
    accepts_quantized: bool
    def __init__(self, table: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., defaults: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., fields: _Optional[_Iterable[str]] = ..., oov_buckets: _Optional[int] = ..., with_mask: bool = ..., oov_range: _Optional[_Union[IdRange, _Mapping]] = ..., selected: _Optional[_Iterable[str]] = ..., accepts_packed: bool = ..., accepts_quantized: bool = ...) -> None: ...

class IdRange(_message.Message):
    __slots__ = ("start", "count")
    START_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    start: int
    count: int
    def __init__(self, start: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class FindResponse(_message.Message):
    __slots__ = ("values", "found")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    found: _tensor_pb2.Tensor
    def __init__(self, values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., found: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ContainsRequest(_message.Message):
    __slots__ = ("table", "keys")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    table: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    def __init__(self, table: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ContainsResponse(_message.Message):
    __slots__ = ("found",)
    FOUND_FIELD_NUMBER: _ClassVar[int]
    found: _tensor_pb2.Tensor
    def __init__(self, found: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ("write_id", "table", "keys", "values", "fields", "keep_other_fields")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    KEEP_OTHER_FIELDS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    table: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    fields: _containers.RepeatedScalarFieldContainer[str]
    keep_other_fields: bool
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., table: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., fields: _Optional[_Iterable[str]] = ..., keep_other_fields: bool = ...) -> None: ...

class Stored(_message.Message):
    __slots__ = ("count", "bits")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    count: int
    bits: bytes
    def __init__(self, count: _Optional[int] = ..., bits: _Optional[bytes] = ...) -> None: ...

class AddFieldsRequest(_message.Message):
    __slots__ = ("write_id", "table", "fields")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    table: _resource_pb2.Ref
    fields: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Field]
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., table: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., fields: _Optional[_Iterable[_Union[_resource_pb2.Field, _Mapping]]] = ...) -> None: ...

class SetInitializerRequest(_message.Message):
    __slots__ = ("write_id", "table", "initializer")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    table: _resource_pb2.Ref
    initializer: _training_pb2.Initializer
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., table: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., initializer: _Optional[_Union[_training_pb2.Initializer, _Mapping]] = ...) -> None: ...

class RemoveRequest(_message.Message):
    __slots__ = ("write_id", "table", "keys")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    table: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., table: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class FillRequest(_message.Message):
    __slots__ = ("write_id", "table", "keys", "values", "fields", "commit", "part")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    table: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    fields: _containers.RepeatedScalarFieldContainer[str]
    commit: bool
    part: int
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., table: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., fields: _Optional[_Iterable[str]] = ..., commit: bool = ..., part: _Optional[int] = ...) -> None: ...

class CreateTableRequest(_message.Message):
    __slots__ = ("write_id", "destination", "spec", "replace", "duplicates", "keys", "values", "fields", "commit", "progress", "state")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    DUPLICATES_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    destination: _resource_pb2.Destination
    spec: _resource_pb2.Spec
    replace: bool
    duplicates: Duplicates
    keys: _tensor_pb2.Tensor
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    fields: _containers.RepeatedScalarFieldContainer[str]
    commit: bool
    progress: _training_pb2.Progress
    state: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ..., replace: bool = ..., duplicates: _Optional[_Union[Duplicates, str]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., fields: _Optional[_Iterable[str]] = ..., commit: bool = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., state: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...
