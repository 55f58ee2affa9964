from tensortable_core.proto import resource_pb2 as _resource_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CreateRequest(_message.Message):
    __slots__ = ("write_id", "destination", "spec")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    destination: _resource_pb2.Destination
    spec: _resource_pb2.Spec
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., destination: _Optional[_Union[_resource_pb2.Destination, _Mapping]] = ..., spec: _Optional[_Union[_resource_pb2.Spec, _Mapping]] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("resource", "without_counts", "without_waiting")
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_COUNTS_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_WAITING_FIELD_NUMBER: _ClassVar[int]
    resource: _resource_pb2.Ref
    without_counts: bool
    without_waiting: bool
    def __init__(self, resource: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ..., without_counts: bool = ..., without_waiting: bool = ...) -> None: ...

class ListResourcesRequest(_message.Message):
    __slots__ = ("container", "with_unnamed")
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    WITH_UNNAMED_FIELD_NUMBER: _ClassVar[int]
    container: str
    with_unnamed: bool
    def __init__(self, container: _Optional[str] = ..., with_unnamed: bool = ...) -> None: ...

class ListResourcesResponse(_message.Message):
    __slots__ = ("resources",)
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    resources: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Description]
    def __init__(self, resources: _Optional[_Iterable[_Union[_resource_pb2.Description, _Mapping]]] = ...) -> None: ...

class ListContainersRequest(_message.Message):
    __slots__ = ("least_version", "with_unnamed")
    LEAST_VERSION_FIELD_NUMBER: _ClassVar[int]
    WITH_UNNAMED_FIELD_NUMBER: _ClassVar[int]
    least_version: int
    with_unnamed: bool
    def __init__(self, least_version: _Optional[int] = ..., with_unnamed: bool = ...) -> None: ...

class ListContainersResponse(_message.Message):
    __slots__ = ("containers",)
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, containers: _Optional[_Iterable[str]] = ...) -> None: ...

class DeleteRequest(_message.Message):
    __slots__ = ("write_id", "container", "name", "uid")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    container: str
    name: str
    uid: str
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., container: _Optional[str] = ..., name: _Optional[str] = ..., uid: _Optional[str] = ...) -> None: ...

class ResetRequest(_message.Message):
    __slots__ = ("write_id", "container")
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    container: str
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., container: _Optional[str] = ...) -> None: ...

class PublishRequest(_message.Message):
    __slots__ = ("write_id", "container", "names", "expect", "replace")
    class NamesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _resource_pb2.Ref
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_resource_pb2.Ref, _Mapping]] = ...) -> None: ...
    class ExpectEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    EXPECT_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    write_id: _resource_pb2.WriteId
    container: str
    names: _containers.MessageMap[str, _resource_pb2.Ref]
    expect: _containers.ScalarMap[str, str]
    replace: bool
    def __init__(self, write_id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., container: _Optional[str] = ..., names: _Optional[_Mapping[str, _resource_pb2.Ref]] = ..., expect: _Optional[_Mapping[str, str]] = ..., replace: bool = ...) -> None: ...
