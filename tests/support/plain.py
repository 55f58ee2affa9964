"""The server as another language sees it: generated messages, and none of our codec or client."""

import importlib
import pkgutil
from itertools import accumulate, pairwise
from typing import NamedTuple

import grpc
import ml_dtypes
import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass

from tensortable_core import proto
from tensortable_core.proto.tensor_pb2 import DType, Tensor
from tensortable_core.proto.tunnel_pb2 import Frame
from tests.support.processes import PATIENCE

# The descriptor of each RPC in the protos, by its name alone.
RPCS = {
    method.name: method
    for module in pkgutil.iter_modules(proto.__path__, f"{proto.__name__}.")
    for service in importlib.import_module(module.name).DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def path_of(rpc):
    return f"/{rpc.containing_service.full_name}/{rpc.name}"


def streaming_of(rpc):
    """Whether the requests, and the responses, are streams."""
    service = rpc.containing_service
    file = FileDescriptorProto.FromString(service.file.serialized_pb)
    method = file.service[service.index].method[rpc.index]
    return method.client_streaming, method.server_streaming


class Stubs:
    """Every RPC as an attribute, made as grpcio-tools' stubs make it. Bytes are sent as given."""

    def __init__(self, address, token=None):
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(address, options)
        for name, rpc in RPCS.items():
            setattr(self, name, self._caller(rpc))

    def _caller(self, rpc):
        shape = "_".join("stream" if streams else "unary" for streams in streaming_of(rpc))
        call = getattr(self.channel, shape)(
            path_of(rpc),
            request_serializer=serialized,
            response_deserializer=GetMessageClass(rpc.output_type).FromString,
        )
        return lambda request: call(request, timeout=PATIENCE, metadata=self._metadata)

    def complete(self, name, *requests):
        """Runs an RPC of any shape to its end, and returns the list of its responses."""
        streams_requests, streams_responses = streaming_of(RPCS[name])
        result = getattr(self, name)(iter(requests) if streams_requests else requests[0])
        return list(result) if streams_responses else [result]

    def refusal(self, name, *requests):
        """How an RPC fails. It must."""
        with pytest.raises(grpc.RpcError) as caught:
            self.complete(name, *requests)
        return _refusal_in(caught.value)

    def outcome(self, name, request, *, tunnelled=False):
        """A Refusal, whose code is "OK" if the RPC worked."""
        try:
            if not tunnelled:
                self.complete(name, request)
                return Refusal("OK", None, "")
            frame = Frame(method=path_of(RPCS[name]), last=True, payload=serialized(request))
            failure = self.complete("Exchange", frame)[-1].failure
        except grpc.RpcError as error:
            return _refusal_in(error)
        code = next(code for code in grpc.StatusCode if code.value[0] == failure.code)
        return Refusal(code.name, failure.reason or None, failure.message)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.channel.close()


class Refusal(NamedTuple):
    code: str
    reason: str | None
    message: str


def _refusal_in(error):
    reason = dict(error.trailing_metadata() or ()).get("tensortable-reason")
    return Refusal(error.code().name, reason, error.details())


def serialized(message):
    return message if isinstance(message, bytes) else message.SerializeToString()


def tensor(values, dtype=None):
    """A Tensor message. `dtype` is a name such as "int64", "str" or "bytes"."""
    if dtype in ("str", "bytes"):
        array = np.array(values, object)
        items = [item.encode() if isinstance(item, str) else item for item in array.flat]
        data, offsets = b"".join(items), [0, *accumulate(map(len, items))]
    else:
        array = np.asarray(values, dtype)
        dtype, data, offsets = array.dtype.name, array.tobytes(), None
    return Tensor(dtype=f"DTYPE_{dtype.upper()}", shape=array.shape, data=data, offsets=offsets)


def array_of(message):
    """A Tensor message as an array. Strings come as bytes."""
    name = DType.Name(message.dtype).removeprefix("DTYPE_").lower()
    if name in ("str", "bytes"):
        flat = np.array([message.data[a:b] for a, b in pairwise(message.offsets)], object)
    else:
        flat = np.frombuffer(message.data, ml_dtypes.bfloat16 if name == "bfloat16" else name)
    return flat.reshape(tuple(message.shape))
