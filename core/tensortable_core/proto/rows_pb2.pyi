from tensortable_core.proto import changes_pb2 as _changes_pb2
from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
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

class Metric(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    METRIC_DOT: _ClassVar[Metric]
    METRIC_COSINE: _ClassVar[Metric]
COMBINER_SUM: Combiner
COMBINER_MEAN: Combiner
COMBINER_SQRTN: Combiner
COMBINER_MAX: Combiner
METRIC_DOT: Metric
METRIC_COSINE: Metric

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
    __slots__ = ("resource", "with_checksum", "at_one_instant", "with_state", "large_parts", "accepts_packed", "accepts_quantized", "with_cursor", "instant", "verifies_files")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    WITH_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    AT_ONE_INSTANT_FIELD_NUMBER: _ClassVar[int]
    WITH_STATE_FIELD_NUMBER: _ClassVar[int]
    LARGE_PARTS_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_PACKED_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_QUANTIZED_FIELD_NUMBER: _ClassVar[int]
    WITH_CURSOR_FIELD_NUMBER: _ClassVar[int]
    INSTANT_FIELD_NUMBER: _ClassVar[int]
    VERIFIES_FILES_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    with_checksum: bool
    at_one_instant: bool
    with_state: bool
    large_parts: bool
    accepts_packed: bool
    accepts_quantized: bool
    with_cursor: bool
    instant: bytes
    verifies_files: bool
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., with_checksum: bool = ..., at_one_instant: bool = ..., with_state: bool = ..., large_parts: bool = ..., accepts_packed: bool = ..., accepts_quantized: bool = ..., with_cursor: bool = ..., instant: _Optional[bytes] = ..., verifies_files: bool = ...) -> None: ...

class ScanResponse(_message.Message):
    __slots__ = ("keys", "values", "size", "checksum", "state", "progress", "shards", "cursors", "position", "unreplaced_since")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    CURSORS_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    UNREPLACED_SINCE_FIELD_NUMBER: _ClassVar[int]
    keys: _tensor_pb2.Tensor
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    size: int
    checksum: int
    state: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    progress: _training_pb2.Progress
    shards: int
    cursors: _containers.RepeatedCompositeFieldContainer[_changes_pb2.Cursor]
    position: int
    unreplaced_since: int
    def __init__(self, keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., size: _Optional[int] = ..., checksum: _Optional[int] = ..., state: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., shards: _Optional[int] = ..., cursors: _Optional[_Iterable[_Union[_changes_pb2.Cursor, _Mapping]]] = ..., position: _Optional[int] = ..., unreplaced_since: _Optional[int] = ...) -> None: ...

class TopKRequest(_message.Message):
    __slots__ = ("resource", "queries", "k", "metric", "exclude", "exclude_offsets")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    queries: _tensor_pb2.Tensor
    k: int
    metric: Metric
    exclude: _tensor_pb2.Tensor
    exclude_offsets: _tensor_pb2.Tensor
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., queries: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[int] = ..., metric: _Optional[_Union[Metric, str]] = ..., exclude: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., exclude_offsets: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class TopKResponse(_message.Message):
    __slots__ = ("keys", "scores", "offsets")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    keys: _tensor_pb2.Tensor
    scores: _tensor_pb2.Tensor
    offsets: _tensor_pb2.Tensor
    def __init__(self, keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., scores: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., offsets: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AddRequest(_message.Message):
    __slots__ = ("write_id", "resource", "keys", "deltas")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    DELTAS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    deltas: _tensor_pb2.Tensor
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., deltas: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ApplyGradientsRequest(_message.Message):
    __slots__ = ("write_id", "resource", "keys", "gradients", "lr", "is_counted", "batch_id", "resources")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    LR_FIELD_NUMBER: _ClassVar[int]
    IS_COUNTED_FIELD_NUMBER: _ClassVar[int]
    BATCH_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    keys: _tensor_pb2.Tensor
    gradients: _tensor_pb2.Tensor
    lr: float
    is_counted: bool
    batch_id: _resource_pb2.WriteId
    resources: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., gradients: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lr: _Optional[float] = ..., is_counted: bool = ..., batch_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resources: _Optional[_Iterable[int]] = ...) -> None: ...

class ConfigureRequest(_message.Message):
    __slots__ = ("write_id", "resource", "settings", "names", "shards")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    settings: _training_pb2.Settings
    names: _containers.RepeatedScalarFieldContainer[str]
    shards: int
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., settings: _Optional[_Union[_training_pb2.Settings, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ..., shards: _Optional[int] = ...) -> None: ...

class CopyRequest(_message.Message):
    __slots__ = ("write_id", "resource", "destination", "mutable", "replace", "quantization", "source_shards", "instant", "origin", "changes_initializer", "initializer")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    MUTABLE_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    QUANTIZATION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_SHARDS_FIELD_NUMBER: _ClassVar[int]
    INSTANT_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    CHANGES_INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    INITIALIZER_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    destination: _resource_pb2.Destination
    mutable: bool
    replace: bool
    quantization: _resource_pb2.Quantization
    source_shards: int
    instant: bytes
    origin: _resource_pb2.Origin
    changes_initializer: bool
    initializer: _training_pb2.Initializer
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., mutable: bool = ..., replace: bool = ..., quantization: _Optional[_Union[_resource_pb2.Quantization, str]] = ..., source_shards: _Optional[int] = ..., instant: _Optional[bytes] = ..., origin: _Optional[_Union[_resource_pb2.Origin, _Mapping]] = ..., changes_initializer: bool = ..., initializer: _Optional[_Union[_training_pb2.Initializer, _Mapping]] = ...) -> None: ...

class RestoreRequest(_message.Message):
    __slots__ = ("write_id", "resource", "progress", "keys", "values", "fields", "rows", "state", "commit")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resource: _resource_pb2.Ref
    progress: _training_pb2.Progress
    keys: _tensor_pb2.Tensor
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    fields: _containers.RepeatedScalarFieldContainer[str]
    rows: _tensor_pb2.Tensor
    state: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    commit: bool
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., fields: _Optional[_Iterable[str]] = ..., rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., state: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., commit: bool = ...) -> None: ...
