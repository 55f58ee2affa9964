from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BackupRequest(_message.Message):
    __slots__ = ("container", "reads_shards")
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    READS_SHARDS_FIELD_NUMBER: _ClassVar[int]
    container: str
    reads_shards: bool
    def __init__(self, container: _Optional[str] = ..., reads_shards: bool = ...) -> None: ...

class BackupResponse(_message.Message):
    __slots__ = ("format", "is_cluster", "resource", "names", "file", "data")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    IS_CLUSTER_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    format: int
    is_cluster: bool
    resource: _resource_pb2.Description
    names: _containers.RepeatedScalarFieldContainer[str]
    file: str
    data: _tensor_pb2.Tensor
    def __init__(self, format: _Optional[int] = ..., is_cluster: bool = ..., resource: _Optional[_Union[_resource_pb2.Description, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ..., file: _Optional[str] = ..., data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class JournalRecord(_message.Message):
    __slots__ = ("keys", "values", "state", "progress", "evicted", "buckets", "expired", "epoch", "receipt", "is_packed", "time")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    EVICTED_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    IS_PACKED_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    keys: _tensor_pb2.Tensor
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    state: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    progress: _training_pb2.Progress
    evicted: _tensor_pb2.Tensor
    buckets: _tensor_pb2.Tensor
    expired: _tensor_pb2.Tensor
    epoch: int
    receipt: Receipt
    is_packed: bool
    time: int
    def __init__(self, keys: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., state: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., evicted: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., buckets: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., expired: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., epoch: _Optional[int] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., is_packed: bool = ..., time: _Optional[int] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("writer", "sequence", "expires", "reply")
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    writer: bytes
    sequence: int
    expires: float
    reply: bytes
    def __init__(self, writer: _Optional[bytes] = ..., sequence: _Optional[int] = ..., expires: _Optional[float] = ..., reply: _Optional[bytes] = ...) -> None: ...
