from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CreateEmbeddingRequest(_message.Message):
    __slots__ = ("write_id", "destination", "mutable", "replace", "rows", "commit", "settings", "progress", "state", "spec")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    MUTABLE_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    destination: _resource_pb2.Destination
    mutable: bool
    replace: bool
    rows: _tensor_pb2.Tensor
    commit: bool
    settings: _training_pb2.Settings
    progress: _training_pb2.Progress
    state: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    spec: _resource_pb2.Spec
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., mutable: bool = ..., replace: bool = ..., rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., commit: bool = ..., settings: _Optional[_Union[_training_pb2.Settings, _Mapping]] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., state: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ...) -> None: ...

class EmbeddingLookupRequest(_message.Message):
    __slots__ = ("embedding", "ids", "max_norm", "accepts_quantized")
    EMBEDDING_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    MAX_NORM_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_QUANTIZED_FIELD_NUMBER: _ClassVar[int]
    embedding: _resource_pb2.Ref
    ids: _tensor_pb2.Tensor
    max_norm: float
    accepts_quantized: bool
    def __init__(self, embedding: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., max_norm: _Optional[float] = ..., accepts_quantized: bool = ...) -> None: ...

class EmbeddingLookupResponse(_message.Message):
    __slots__ = ("rows",)
    ROWS_FIELD_NUMBER: _ClassVar[int]
    rows: _tensor_pb2.Tensor
    def __init__(self, rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class UpdateRequest(_message.Message):
    __slots__ = ("write_id", "embedding", "ids", "rows")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    embedding: _resource_pb2.Ref
    ids: _tensor_pb2.Tensor
    rows: _tensor_pb2.Tensor
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., embedding: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
