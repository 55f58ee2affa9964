from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_UNSPECIFIED: _ClassVar[Kind]
    KIND_TABLE: _ClassVar[Kind]
    KIND_EMBEDDING: _ClassVar[Kind]
    KIND_MAP: _ClassVar[Kind]

class Quantization(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    QUANTIZATION_UNSPECIFIED: _ClassVar[Quantization]
    QUANTIZATION_INT8: _ClassVar[Quantization]
    QUANTIZATION_INT4: _ClassVar[Quantization]
    QUANTIZATION_FLOAT16: _ClassVar[Quantization]
KIND_UNSPECIFIED: Kind
KIND_TABLE: Kind
KIND_EMBEDDING: Kind
KIND_MAP: Kind
QUANTIZATION_UNSPECIFIED: Quantization
QUANTIZATION_INT8: Quantization
QUANTIZATION_INT4: Quantization
QUANTIZATION_FLOAT16: Quantization

class Field(_message.Message):
    __slots__ = ("name", "dtype", "shape", "type", "arrow_schema")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    ARROW_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _tensor_pb2.DType
    shape: _containers.RepeatedScalarFieldContainer[int]
    type: str
    arrow_schema: bytes
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., type: _Optional[str] = ..., arrow_schema: _Optional[bytes] = ...) -> None: ...

class Spec(_message.Message):
    __slots__ = ("kind", "key_dtype", "fields", "mutable", "initializer", "settings", "key_type", "key_name", "event_time", "value_name", "quantization", "origin", "created_with")
    KIND_FIELD_NUMBER: _ClassVar[int]
    KEY_DTYPE_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    MUTABLE_FIELD_NUMBER: _ClassVar[int]
    INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    KEY_TYPE_FIELD_NUMBER: _ClassVar[int]
    KEY_NAME_FIELD_NUMBER: _ClassVar[int]
    EVENT_TIME_FIELD_NUMBER: _ClassVar[int]
    VALUE_NAME_FIELD_NUMBER: _ClassVar[int]
    QUANTIZATION_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    CREATED_WITH_FIELD_NUMBER: _ClassVar[int]
    kind: Kind
    key_dtype: _tensor_pb2.DType
    fields: _containers.RepeatedCompositeFieldContainer[Field]
    mutable: bool
    initializer: _training_pb2.Initializer
    settings: _training_pb2.Settings
    key_type: str
    key_name: str
    event_time: str
    value_name: str
    quantization: Quantization
    origin: Origin
    created_with: CreatedWith
    def __init__(self, kind: _Optional[_Union[Kind, str]] = ..., key_dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., fields: _Optional[_Iterable[_Union[Field, _Mapping]]] = ..., mutable: bool = ..., initializer: _Optional[_Union[_training_pb2.Initializer, _Mapping]] = ..., settings: _Optional[_Union[_training_pb2.Settings, _Mapping]] = ..., key_type: _Optional[str] = ..., key_name: _Optional[str] = ..., event_time: _Optional[str] = ..., value_name: _Optional[str] = ..., quantization: _Optional[_Union[Quantization, str]] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., created_with: _Optional[_Union[CreatedWith, _Mapping]] = ...) -> None: ...

class CreatedWith(_message.Message):
    __slots__ = ("initializer",)
    INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    initializer: _training_pb2.Initializer
    def __init__(self, initializer: _Optional[_Union[_training_pb2.Initializer, _Mapping]] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("steps", "time")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    steps: int
    time: int
    def __init__(self, steps: _Optional[int] = ..., time: _Optional[int] = ...) -> None: ...

class Pin(_message.Message):
    __slots__ = ("lease", "number")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    lease: str
    number: int
    def __init__(self, lease: _Optional[str] = ..., number: _Optional[int] = ...) -> None: ...

class Ref(_message.Message):
    __slots__ = ("container", "name", "pin", "uid", "spec_id", "shard")
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    SPEC_ID_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    container: str
    name: str
    pin: Pin
    uid: str
    spec_id: int
    shard: Shard
    def __init__(self, container: _Optional[str] = ..., name: _Optional[str] = ..., pin: _Optional[_Union[Pin, _Mapping]] = ..., uid: _Optional[str] = ..., spec_id: _Optional[int] = ..., shard: _Optional[_Union[Shard, _Mapping]] = ...) -> None: ...

class Shard(_message.Message):
    __slots__ = ("uid", "number", "node", "version", "name_version", "generation", "fence")
    UID_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_VERSION_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    FENCE_FIELD_NUMBER: _ClassVar[int]
    uid: str
    number: int
    node: str
    version: int
    name_version: int
    generation: int
    fence: int
    def __init__(self, uid: _Optional[str] = ..., number: _Optional[int] = ..., node: _Optional[str] = ..., version: _Optional[int] = ..., name_version: _Optional[int] = ..., generation: _Optional[int] = ..., fence: _Optional[int] = ...) -> None: ...

class Destination(_message.Message):
    __slots__ = ("container", "name", "pin", "to_be_published", "shard", "shards", "replicas", "default_shards")
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    TO_BE_PUBLISHED_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_SHARDS_FIELD_NUMBER: _ClassVar[int]
    container: str
    name: str
    pin: Pin
    to_be_published: bool
    shard: Shard
    shards: int
    replicas: int
    default_shards: int
    def __init__(self, container: _Optional[str] = ..., name: _Optional[str] = ..., pin: _Optional[_Union[Pin, _Mapping]] = ..., to_be_published: bool = ..., shard: _Optional[_Union[Shard, _Mapping]] = ..., shards: _Optional[int] = ..., replicas: _Optional[int] = ..., default_shards: _Optional[int] = ...) -> None: ...

class WriteId(_message.Message):
    __slots__ = ("writer", "sequence")
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    writer: bytes
    sequence: int
    def __init__(self, writer: _Optional[bytes] = ..., sequence: _Optional[int] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("container", "name", "uid", "spec", "spec_id", "size", "nbytes", "refcount", "initialized", "hits", "misses", "damage", "contents_id", "names", "holders", "progress", "shards", "replicas", "unreached_shards", "last_write")
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SPEC_ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    NBYTES_FIELD_NUMBER: _ClassVar[int]
    REFCOUNT_FIELD_NUMBER: _ClassVar[int]
    INITIALIZED_FIELD_NUMBER: _ClassVar[int]
    HITS_FIELD_NUMBER: _ClassVar[int]
    MISSES_FIELD_NUMBER: _ClassVar[int]
    DAMAGE_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_ID_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_SHARDS_FIELD_NUMBER: _ClassVar[int]
    LAST_WRITE_FIELD_NUMBER: _ClassVar[int]
    container: str
    name: str
    uid: str
    spec: Spec
    spec_id: int
    size: int
    nbytes: int
    refcount: int
    initialized: bool
    hits: int
    misses: int
    damage: str
    contents_id: int
    names: _containers.RepeatedScalarFieldContainer[str]
    holders: _containers.RepeatedCompositeFieldContainer[Holder]
    progress: _training_pb2.Progress
    shards: int
    replicas: int
    unreached_shards: _containers.RepeatedScalarFieldContainer[int]
    last_write: int
    def __init__(self, container: _Optional[str] = ..., name: _Optional[str] = ..., uid: _Optional[str] = ..., spec: _Optional[_Union[Spec, _Mapping]] = ..., spec_id: _Optional[int] = ..., size: _Optional[int] = ..., nbytes: _Optional[int] = ..., refcount: _Optional[int] = ..., initialized: bool = ..., hits: _Optional[int] = ..., misses: _Optional[int] = ..., damage: _Optional[str] = ..., contents_id: _Optional[int] = ..., names: _Optional[_Iterable[str]] = ..., holders: _Optional[_Iterable[_Union[Holder, _Mapping]]] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., shards: _Optional[int] = ..., replicas: _Optional[int] = ..., unreached_shards: _Optional[_Iterable[int]] = ..., last_write: _Optional[int] = ...) -> None: ...

class Holder(_message.Message):
    __slots__ = ("client", "address", "pins")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PINS_FIELD_NUMBER: _ClassVar[int]
    client: str
    address: str
    pins: int
    def __init__(self, client: _Optional[str] = ..., address: _Optional[str] = ..., pins: _Optional[int] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ("version",)
    VERSION_FIELD_NUMBER: _ClassVar[int]
    version: int
    def __init__(self, version: _Optional[int] = ...) -> None: ...
