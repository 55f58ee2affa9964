from tensortable_core.proto import resource_pb2 as _resource_pb2
from tensortable_core.proto import tables_pb2 as _tables_pb2
from tensortable_core.proto import training_pb2 as _training_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OpenLoadRequest(_message.Message):
    __slots__ = ("write_id", "destination", "spec", "name", "replace")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    destination: _resource_pb2.Destination
    spec: _resource_pb2.Spec
    name: str
    replace: bool
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ..., name: _Optional[str] = ..., replace: bool = ...) -> None: ...

class CommitLoadRequest(_message.Message):
    __slots__ = ("write_id", "load", "destination", "replace", "duplicates", "progress", "parts")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    DUPLICATES_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    load: _resource_pb2.Ref
    destination: _resource_pb2.Destination
    replace: bool
    duplicates: _tables_pb2.Duplicates
    progress: _training_pb2.Progress
    parts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., load: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., replace: bool = ..., duplicates: _Optional[_Union[_tables_pb2.Duplicates, str]] = ..., progress: _Optional[_Union[_training_pb2.Progress, _Mapping]] = ..., parts: _Optional[_Iterable[int]] = ...) -> None: ...
