from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(_message.Message):
    __slots__ = ("method", "size", "last", "failure", "payload", "traceparent")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    method: str
    size: int
    last: bool
    failure: Failure
    payload: bytes
    traceparent: str
    def __init__(self, method: _Optional[str] = ..., size: _Optional[int] = ..., last: bool = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., payload: _Optional[bytes] = ..., traceparent: _Optional[str] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "reason", "message", "positions")
    CODE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    code: int
    reason: str
    message: str
    positions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, code: _Optional[int] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ..., positions: _Optional[_Iterable[int]] = ...) -> None: ...

class DirectOffer(_message.Message):
    __slots__ = ("address", "tls", "ticket", "server_proof", "client_proof")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TLS_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    SERVER_PROOF_FIELD_NUMBER: _ClassVar[int]
    CLIENT_PROOF_FIELD_NUMBER: _ClassVar[int]
    address: str
    tls: bool
    ticket: bytes
    server_proof: bytes
    client_proof: bytes
    def __init__(self, address: _Optional[str] = ..., tls: bool = ..., ticket: _Optional[bytes] = ..., server_proof: _Optional[bytes] = ..., client_proof: _Optional[bytes] = ...) -> None: ...
