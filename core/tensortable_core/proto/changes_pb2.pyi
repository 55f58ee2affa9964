from tensortable_core.proto import backups_pb2 as _backups_pb2
from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Cursor(_message.Message):
    __slots__ = ("uid", "position", "epoch", "spec_id", "fields", "download", "shards")
    class Download(_message.Message):
        __slots__ = ("order", "next_row", "end_row", "position")
        ORDER_FIELD_NUMBER: _ClassVar[int]
        NEXT_ROW_FIELD_NUMBER: _ClassVar[int]
        END_ROW_FIELD_NUMBER: _ClassVar[int]
        POSITION_FIELD_NUMBER: _ClassVar[int]
        order: int
        next_row: int
        end_row: int
        position: int
        def __init__(self, order: _Optional[int] = ..., next_row: _Optional[int] = ..., end_row: _Optional[int] = ..., position: _Optional[int] = ...) -> None: ...
    UID_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SPEC_ID_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    DOWNLOAD_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    uid: str
    position: int
    epoch: int
    spec_id: int
    fields: int
    download: Cursor.Download
    shards: bytes
    def __init__(self, uid: _Optional[str] = ..., position: _Optional[int] = ..., epoch: _Optional[int] = ..., spec_id: _Optional[int] = ..., fields: _Optional[int] = ..., download: _Optional[_Union[Cursor.Download, _Mapping]] = ..., shards: _Optional[bytes] = ...) -> None: ...

class ChangesRequest(_message.Message):
    __slots__ = ("resource", "cursor", "follow", "wait_seconds", "max_bytes", "with_state", "with_receipts", "latest_only", "accepts_packed", "accepts_quantized")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    WITH_STATE_FIELD_NUMBER: _ClassVar[int]
    WITH_RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    LATEST_ONLY_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_PACKED_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_QUANTIZED_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    cursor: Cursor
    follow: bool
    wait_seconds: float
    max_bytes: int
    with_state: bool
    with_receipts: bool
    latest_only: bool
    accepts_packed: bool
    accepts_quantized: bool
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ..., follow: bool = ..., wait_seconds: _Optional[float] = ..., max_bytes: _Optional[int] = ..., with_state: bool = ..., with_receipts: bool = ..., latest_only: bool = ..., accepts_packed: bool = ..., accepts_quantized: bool = ...) -> None: ...

class ChangesResponse(_message.Message):
    __slots__ = ("reset", "spec", "contents", "records", "cursor", "latest", "waited_seconds", "size", "progress", "receipts", "shards", "node")
    RESET_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    WAITED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    reset: bool
    spec: _resource_pb2.Spec
    contents: _backups_pb2.JournalRecord
    records: _containers.RepeatedCompositeFieldContainer[_backups_pb2.JournalRecord]
    cursor: Cursor
    latest: Cursor
    waited_seconds: float
    size: int
    progress: _training_pb2.Progress
    receipts: _containers.RepeatedCompositeFieldContainer[_backups_pb2.Receipt]
    shards: int
    node: str
    def __init__(self, reset: bool = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ..., contents: _Optional[_Union[_backups_pb2.JournalRecord, _Mapping]] = ..., records: _Optional[_Iterable[_Union[_backups_pb2.JournalRecord, _Mapping]]] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ..., latest: _Optional[_Union[Cursor, _Mapping]] = ..., waited_seconds: _Optional[float] = ..., size: _Optional[int] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., receipts: _Optional[_Iterable[_Union[_backups_pb2.Receipt, _Mapping]]] = ..., shards: _Optional[int] = ..., node: _Optional[str] = ...) -> None: ...

class Cursors(_message.Message):
    __slots__ = ("shards",)
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    shards: _containers.RepeatedCompositeFieldContainer[Cursor]
    def __init__(self, shards: _Optional[_Iterable[_Union[Cursor, _Mapping]]] = ...) -> None: ...
