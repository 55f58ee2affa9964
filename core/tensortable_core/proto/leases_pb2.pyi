from tensortable_core.proto import resource_pb2 as _resource_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GrantRequest(_message.Message):
    __slots__ = ("client",)
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    client: str
    def __init__(self, client: _Optional[str] = ...) -> None: ...

class LeaseRequest(_message.Message):
    __slots__ = ("lease",)
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: str
    def __init__(self, lease: _Optional[str] = ...) -> None: ...

class Lease(_message.Message):
    __slots__ = ("id", "seconds")
    ID_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    seconds: float
    def __init__(self, id: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...

class AddPinsRequest(_message.Message):
    __slots__ = ("write_id", "resources", "pins")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    PINS_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    resources: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Ref]
    pins: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Pin]
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resources: _Optional[_Iterable[_Union[_resource_pb2.Ref, _Mapping]]] = ..., pins: _Optional[_Iterable[_Union[_resource_pb2.Pin, _Mapping]]] = ...) -> None: ...

class AddPinsResponse(_message.Message):
    __slots__ = ("resources", "version")
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    resources: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Description]
    version: int
    def __init__(self, resources: _Optional[_Iterable[_Union[_resource_pb2.Description, _Mapping]]] = ..., version: _Optional[int] = ...) -> None: ...

class RemovePinsRequest(_message.Message):
    __slots__ = ("pins",)
    PINS_FIELD_NUMBER: _ClassVar[int]
    pins: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Pin]
    def __init__(self, pins: _Optional[_Iterable[_Union[_resource_pb2.Pin, _Mapping]]] = ...) -> None: ...
