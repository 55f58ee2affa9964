"""Who takes part, and what each needs."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from importlib.util import find_spec

from benchmarks.isolation import is_isolated


@dataclass(frozen=True)
class Contender:
    label: str
    # A class under benchmarks.contenders.
    client: str
    # Contenders that name the same server share it, and its data.
    server: str
    libraries: tuple[str, ...] = ()
    # Whether its processes get the benchmark's allocator settings.
    tuned: bool = True

    def lacks(self) -> list[str]:
        absent = [library for library in self.libraries if not find_spec(library)]
        if self.server == "valkey" and not valkey_program():
            absent.append("valkey-server")
        if self.server == "tensorflow" and not is_isolated():
            absent.append("a network namespace")
        return absent


def valkey_program() -> str | None:
    return shutil.which("valkey-server") or shutil.which("redis-server")


OURS = "tensortable"
_CLIENT = "ours:TensorTableClient"
CONTENDERS = {
    OURS: Contender("TensorTable", _CLIENT, OURS),
    "grpc": Contender("TensorTable, gRPC alone", "ours:GrpcClient", OURS),
    "aio": Contender("TensorTable, asyncio", "ours:AsyncioClient", OURS),
    "default": Contender("TensorTable, default allocator", _CLIENT, "default", tuned=False),
    "unix": Contender("TensorTable, unix socket", _CLIENT, "unix"),
    "mirror": Contender("TensorTable mirror", "ours:MirrorClient", OURS),
    "tensorflow": Contender(
        "TensorFlow", "parameter_server:TensorFlowClient", "tensorflow", ("tensorflow",)
    ),
    "valkey": Contender("Valkey", "valkey:ValkeyClient", "valkey", ("redis", "hiredis")),
    "valkey-aio": Contender(
        "Valkey, asyncio", "valkey:AsyncioValkeyClient", "valkey", ("redis", "hiredis")
    ),
    "flight-get": Contender("Arrow Flight, do_get", "flight:GetClient", "flight", ("pyarrow",)),
    "flight-exchange": Contender(
        "Arrow Flight, open stream", "flight:ExchangeClient", "flight", ("pyarrow",)
    ),
    "stream": Contender("Bare gRPC stream", "bare_stream:StreamClient", "stream"),
    "socket": Contender("Bare socket", "bare_socket:SocketClient", "socket"),
}
# These have no hash table, and hold one matrix.
BY_ROW_NUMBER = ("flight-get", "flight-exchange", "stream", "socket")
