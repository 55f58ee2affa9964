"""TensorTable's client, for a server that wants a token or TLS."""

import tensortable as tt
from benchmarks.contenders.ours import TensorTableClient


class SecuredClient(TensorTableClient):
    def connect_with(self, address: str, token: str | None, ca: bytes | None) -> None:
        tls = tt.Tls(ca) if ca else None
        self._client = tt.connect(address, timeout=300, token=token, tls=tls, transport="direct")
