"""TensorTable's client, for a server that wants a token or TLS, or a program that traces."""

import tensortable as tt
from benchmarks.contenders.ours import TensorTableClient


class SecuredClient(TensorTableClient):
    def connect_with(self, address: str, token: str | None, ca: bytes | None) -> None:
        tls = tt.Tls(ca) if ca else None
        self._client = tt.connect(address, timeout=300, token=token, tls=tls, transport="direct")

    def use_opentelemetry(self, has_tracer: bool) -> None:
        from opentelemetry import trace

        if has_tracer:
            from opentelemetry.sdk.trace import TracerProvider

            trace.set_tracer_provider(TracerProvider())
