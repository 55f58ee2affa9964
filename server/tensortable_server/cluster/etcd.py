"""The few calls of etcd that a cluster needs. They block, and try each endpoint in turn."""

from __future__ import annotations

import asyncio
import base64
import http.client
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    UnavailableError,
)
from tensortable_server.catalog.refusals import lease_ended
from tensortable_server.cluster.options import EtcdOptions

_CONNECT_SECONDS = 1.0
_ANSWER_SECONDS = 3.0
# A watch on a connection that has died silently looks idle, so an idle one is opened afresh.
_IDLE_WATCH_SECONDS = 5.0
_PAGE_KEYS = 2000
_THREADS = 10
_NOT_ETCD = "it does not answer as etcd's client port does, with its JSON gateway on"

T = TypeVar("T")


class Entry(NamedTuple):
    key: str
    # None if it was deleted.
    value: bytes | None
    revision: int


@dataclass(frozen=True)
class Operation:
    key: str
    # None deletes it.
    value: bytes | None = None
    lease: int = 0
    is_prefix: bool = False


class CompactedError(Exception):
    """etcd no longer has the history that a watch asked for."""


class Etcd:
    def __init__(self, options: EtcdOptions) -> None:
        import etcd3gw

        self._options = options
        self._clients: list[Any] = [
            etcd3gw.client(
                host=url.hostname or "",
                port=url.port or 2379,
                protocol=url.scheme,
                ca_cert=options.ca,
                cert_cert=options.cert,
                cert_key=options.key,
                api_path="/v3/",
            )
            for url in options.endpoints
        ]
        for client in self._clients:
            # Or http_proxy captures it, and REQUESTS_CA_BUNDLE overrides the given CA.
            client.session.trust_env = False
            # A member that is cut off from the others then fails, instead of going quiet.
            client.session.headers["Grpc-Metadata-hasleader"] = "true"
        self._latest = 0
        # Its own, so that calls which wait for etcd never keep rows from being read or written.
        self._threads = ThreadPoolExecutor(_THREADS, "tensortable-etcd")

    async def in_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    def get(self, key: str) -> Entry | None:
        found = self._call("kv/range", {"key": self._key(key)}).get("kvs")
        return self._entry(found[0]) if found else None

    def get_all(self) -> tuple[list[Entry], int]:
        """Every entry at one revision, and that revision."""
        entries: list[Entry] = []
        request: dict[str, Any] = {**self._span(""), "limit": _PAGE_KEYS}
        while True:
            page = self._call("kv/range", request)
            entries += map(self._entry, page.get("kvs", ()))
            revision = request.setdefault("revision", int(page["header"]["revision"]))
            if not page.get("more"):
                return entries, revision
            request["key"] = self._key(entries[-1].key + "\0")

    def change_if(self, key: str, value: bytes | None, operations: Sequence[Operation]) -> bool:
        """Applies them all, if `key` has this value or, for None, is absent."""
        test = {"target": "VALUE", "value": _text(value)} if value else {"target": "CREATE"}
        condition = {"key": self._key(key), **test, **({} if value else {"create_revision": 0})}
        request = {"compare": [condition], "success": [*map(self._operation, operations)]}
        return bool(self._call("kv/txn", request).get("succeeded"))

    def grant(self, seconds: int) -> int:
        return int(self._call("lease/grant", {"TTL": seconds})["ID"])

    def keep_alive(self, lease: int) -> bool:
        """Whether the lease was still there."""
        answer = self._call("lease/keepalive", {"ID": lease})
        if "result" not in answer:
            raise self._down(_cause_in(answer))
        return int(answer["result"].get("TTL", 0)) > 0

    def revoke(self, lease: int) -> None:
        self._call("kv/lease/revoke", {"ID": lease})

    def watch(self, known: int) -> Iterator[list[Entry]]:
        """Whole transactions, from a revision that the caller has, until it is idle or broken."""
        client = self._clients[self._latest]
        # Not from the next: if etcd is compacted at just that one, it may leave out its deletions.
        request = {"create_request": {**self._span(""), "start_revision": known}}
        try:
            with client.session.post(
                client.get_url("watch"),
                json=request,
                stream=True,
                timeout=(_CONNECT_SECONDS, _IDLE_WATCH_SECONDS),
            ) as response:
                for line in filter(None, response.iter_lines(chunk_size=None)):
                    result = json.loads(line).get("result")
                    if result and result.get("compact_revision"):
                        raise CompactedError
                    if not result or result.get("canceled"):
                        return
                    yield [
                        self._entry(event["kv"], is_deleted=event.get("type") == "DELETE")
                        for event in result.get("events", ())
                    ]
        except (OSError, ValueError):
            return

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for client in self._clients:
            client.session.close()

    def _call(self, path: str, request: dict[str, Any]) -> Any:
        first, cause = self._latest, ""
        for number in [*range(first, len(self._clients)), *range(first)]:
            try:
                answer = self._call_on(self._clients[number], path, request)
            except (OSError, json.JSONDecodeError) as error:
                cause = _root_cause(error)
            else:
                self._latest = number
                return answer
        raise self._down(cause)

    def _call_on(self, client: Any, path: str, request: dict[str, Any]) -> Any:
        response = self._post(client, path, request)
        if not response.ok and self._options.user and _asks_to_log_in(response.text):
            login = {"name": self._options.user, "password": self._options.password}
            response = self._post(client, "auth/authenticate", login, Authorization=None)
            if response.ok:
                client.session.headers["Authorization"] = response.json()["token"]
                response = self._post(client, path, request)
        if response.ok:
            return response.json()
        if response.status_code == http.client.NOT_FOUND and not response.text.startswith("{"):
            raise OSError(_NOT_ETCD)
        cause = _cause_in(response.json()) if response.text.startswith("{") else response.text[:200]
        if "lease not found" in cause:
            raise lease_ended()
        if any(words in cause for words in ("too many operations", "too large", "larger than max")):
            raise InvalidArgumentError(
                f"the change is past etcd's limit for one transaction ({cause}); make a smaller "
                "one, or raise etcd's --max-txn-ops and --max-request-bytes",
                Reason.OVER_LIMIT,
            )
        raise OSError(cause)

    @staticmethod
    def _post(client: Any, path: str, request: dict[str, Any], **headers: None) -> Any:
        # Not client.post(), which has one timeout for all and drops etcd's own words.
        timeout = (_CONNECT_SECONDS, _ANSWER_SECONDS)
        return client.session.post(
            client.get_url(path), json=request, headers=headers, timeout=timeout
        )

    def _down(self, cause: str) -> UnavailableError:
        return UnavailableError(
            f"the cluster's catalog cannot be used, as etcd at {self._options} failed: {cause}",
            Reason.CATALOG_DOWN,
        )

    def _operation(self, operation: Operation) -> dict[str, Any]:
        key = {"key": self._key(operation.key)}
        if operation.value is None:
            span = self._span(operation.key) if operation.is_prefix else key
            return {"request_delete_range": span}
        return {"request_put": {**key, "value": _text(operation.value), "lease": operation.lease}}

    def _key(self, key: str) -> str:
        return _text((self._options.prefix + key).encode())

    def _span(self, prefix: str) -> dict[str, str]:
        start = (self._options.prefix + prefix).encode()
        return {"key": _text(start), "range_end": _text(start[:-1] + bytes([start[-1] + 1]))}

    def _entry(self, pair: dict[str, Any], *, is_deleted: bool = False) -> Entry:
        key = base64.b64decode(pair["key"]).decode(errors="replace")
        value = None if is_deleted else base64.b64decode(pair.get("value", ""))
        return Entry(key.removeprefix(self._options.prefix), value, int(pair["mod_revision"]))


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _asks_to_log_in(answer: str) -> bool:
    return any(words in answer for words in ("auth token", "user name is empty", "auth store"))


def _cause_in(answer: dict[str, Any]) -> str:
    error = answer.get("message") or answer.get("error")
    return str(error.get("message") if isinstance(error, dict) else error)[:200]


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    # Its text is the other protocol's bytes. Not its subclass, which is a closed connection.
    if type(error) is http.client.BadStatusLine:
        return _NOT_ETCD
    return str(error)[:200] or type(error).__name__
