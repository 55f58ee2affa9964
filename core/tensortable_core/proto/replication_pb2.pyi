from tensortable_core.proto import backups_pb2 as _backups_pb2
from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tensor_pb2 as _tensor_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("node", "catalog_id", "restores", "time")
    NODE_FIELD_NUMBER: _ClassVar[int]
    CATALOG_ID_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    node: str
    catalog_id: str
    restores: int
    time: int
    def __init__(self, node: _Optional[str] = ..., catalog_id: _Optional[str] = ..., restores: _Optional[int] = ..., time: _Optional[int] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("envelope", "beats")
    class Beat(_message.Message):
        __slots__ = ("uid", "shard", "epoch", "wants_lease")
        UID_FIELD_NUMBER: _ClassVar[int]
        SHARD_FIELD_NUMBER: _ClassVar[int]
        EPOCH_FIELD_NUMBER: _ClassVar[int]
        WANTS_LEASE_FIELD_NUMBER: _ClassVar[int]
        uid: str
        shard: int
        epoch: int
        wants_lease: bool
        def __init__(self, uid: _Optional[str] = ..., shard: _Optional[int] = ..., epoch: _Optional[int] = ..., wants_lease: bool = ...) -> None: ...
    ENVELOPE_FIELD_NUMBER: _ClassVar[int]
    BEATS_FIELD_NUMBER: _ClassVar[int]
    envelope: Envelope
    beats: _containers.RepeatedCompositeFieldContainer[HeartbeatRequest.Beat]
    def __init__(self, envelope: _Optional[_Union[Envelope, _Mapping]] = ..., beats: _Optional[_Iterable[_Union[HeartbeatRequest.Beat, _Mapping]]] = ...) -> None: ...

class HeartbeatResponse(_message.Message):
    __slots__ = ("epochs",)
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    epochs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, epochs: _Optional[_Iterable[int]] = ...) -> None: ...

class Mark(_message.Message):
    __slots__ = ("position", "epoch")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    position: int
    epoch: int
    def __init__(self, position: _Optional[int] = ..., epoch: _Optional[int] = ...) -> None: ...

class History(_message.Message):
    __slots__ = ("position", "epochs")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    position: int
    epochs: _containers.RepeatedCompositeFieldContainer[Mark]
    def __init__(self, position: _Optional[int] = ..., epochs: _Optional[_Iterable[_Union[Mark, _Mapping]]] = ...) -> None: ...

class ReplicateRequest(_message.Message):
    __slots__ = ("envelope", "uid", "shard", "epoch", "wants_lease", "version", "after", "records", "snapshot", "cut", "release", "lengths", "data", "checksum", "commit")
    class Snapshot(_message.Message):
        __slots__ = ("history", "spec", "progress", "receipts", "last_write", "nbytes", "is_repair")
        HISTORY_FIELD_NUMBER: _ClassVar[int]
        SPEC_FIELD_NUMBER: _ClassVar[int]
        PROGRESS_FIELD_NUMBER: _ClassVar[int]
        RECEIPTS_FIELD_NUMBER: _ClassVar[int]
        LAST_WRITE_FIELD_NUMBER: _ClassVar[int]
        NBYTES_FIELD_NUMBER: _ClassVar[int]
        IS_REPAIR_FIELD_NUMBER: _ClassVar[int]
        history: History
        spec: _resource_pb2.Spec
        progress: _training_pb2.Progress
        receipts: _containers.RepeatedCompositeFieldContainer[_backups_pb2.Receipt]
        last_write: int
        nbytes: int
        is_repair: bool
        def __init__(self, history: _Optional[_Union[History, _Mapping]] = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., receipts: _Optional[_Iterable[_Union[_backups_pb2.Receipt, _Mapping]]] = ..., last_write: _Optional[int] = ..., nbytes: _Optional[int] = ..., is_repair: bool = ...) -> None: ...
    ENVELOPE_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    WANTS_LEASE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    CUT_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    envelope: Envelope
    uid: str
    shard: int
    epoch: int
    wants_lease: bool
    version: int
    after: Mark
    records: bool
    snapshot: ReplicateRequest.Snapshot
    cut: int
    release: bool
    lengths: _containers.RepeatedScalarFieldContainer[int]
    data: _tensor_pb2.Tensor
    checksum: int
    commit: bool
    def __init__(self, envelope: _Optional[_Union[Envelope, _Mapping]] = ..., uid: _Optional[str] = ..., shard: _Optional[int] = ..., epoch: _Optional[int] = ..., wants_lease: bool = ..., version: _Optional[int] = ..., after: _Optional[_Union[Mark, _Mapping]] = ..., records: bool = ..., snapshot: _Optional[_Union[ReplicateRequest.Snapshot, _Mapping]] = ..., cut: _Optional[int] = ..., release: bool = ..., lengths: _Optional[_Iterable[int]] = ..., data: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., checksum: _Optional[int] = ..., commit: bool = ...) -> None: ...

class ReplicateResponse(_message.Message):
    __slots__ = ("epoch", "history", "is_sound")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    IS_SOUND_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    history: History
    is_sound: bool
    def __init__(self, epoch: _Optional[int] = ..., history: _Optional[_Union[History, _Mapping]] = ..., is_sound: bool = ...) -> None: ...
