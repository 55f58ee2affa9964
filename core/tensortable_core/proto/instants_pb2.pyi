from tensortable_core.proto import resource_pb2 as _resource_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InstantRequest(_message.Message):
    __slots__ = ("id", "resources", "with_state", "after", "steps", "awaited")
    ID_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    WITH_STATE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    AWAITED_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    resources: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Ref]
    with_state: bool
    after: TakenSteps
    steps: _containers.RepeatedScalarFieldContainer[int]
    awaited: TakenSteps
    def __init__(self, id: _Optional[bytes] = ..., resources: _Optional[_Iterable[_Union[_resource_pb2.Ref, _Mapping]]] = ..., with_state: bool = ..., after: _Optional[_Union[TakenSteps, _Mapping]] = ..., steps: _Optional[_Iterable[int]] = ..., awaited: _Optional[_Union[TakenSteps, _Mapping]] = ...) -> None: ...

class InstantResponse(_message.Message):
    __slots__ = ("origins", "taken", "has_missed_a_step")
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    TAKEN_FIELD_NUMBER: _ClassVar[int]
    HAS_MISSED_A_STEP_FIELD_NUMBER: _ClassVar[int]
    origins: _containers.RepeatedCompositeFieldContainer[_resource_pb2.Origin]
    taken: TakenSteps
    has_missed_a_step: bool
    def __init__(self, origins: _Optional[_Iterable[_Union[_resource_pb2.Origin, _Mapping]]] = ..., taken: _Optional[_Union[TakenSteps, _Mapping]] = ..., has_missed_a_step: bool = ...) -> None: ...

class TakenSteps(_message.Message):
    __slots__ = ("steps",)
    class Taken(_message.Message):
        __slots__ = ("id", "resources")
        ID_FIELD_NUMBER: _ClassVar[int]
        RESOURCES_FIELD_NUMBER: _ClassVar[int]
        id: _resource_pb2.WriteId
        resources: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, id: _Optional[_Union[_resource_pb2.WriteId, _Mapping]] = ..., resources: _Optional[_Iterable[int]] = ...) -> None: ...
    STEPS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[TakenSteps.Taken]
    def __init__(self, steps: _Optional[_Iterable[_Union[TakenSteps.Taken, _Mapping]]] = ...) -> None: ...
