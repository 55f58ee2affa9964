"""A small blocking client of etcd, with only the calls that a cluster needs."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from google.protobuf.message import Message

from tensortable_core.errors import InvalidArgumentError, Reason, UnavailableError
from tensortable_core.proto import etcd_pb2 as pb
from tensortable_server.catalog.refusals import lease_ended
from tensortable_server.cluster.etcd_member import Member
from tensortable_server.cluster.options import EtcdOptions

# etcd grants no shorter lease.
LEAST_LEASE_SECONDS = 2
# A page of the largest values that etcd takes by default still fits in one gRPC message.
_PAGE_KEYS = 1000
_THREADS = 10

M = TypeVar("M", bound=Message)
T = TypeVar("T")


class Entry(NamedTuple):
    """A key and its value, as read from etcd at one revision."""

    key: str
    # It is None if the key was deleted.
    value: bytes | None
    revision: int


@dataclass(frozen=True)
class Operation:
    """One put or delete in a transaction."""

    key: str
    # None deletes the key.
    value: bytes | None = None
    lease: int = 0
    is_prefix: bool = False


class CompactedError(Exception):
    """etcd no longer has the history that a watch asked for."""


class Etcd:
    """Reads and writes keys under the cluster's prefix, and tries each member of etcd in turn."""

    def __init__(self, options: EtcdOptions) -> None:
        self._options = options
        self._members = [Member(url, options) for url in options.endpoints]
        self._latest = 0
        # A separate pool, so that calls which wait for etcd never delay reads or writes of rows.
        self._threads = ThreadPoolExecutor(_THREADS, "tensortable-etcd")

    async def in_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    def get(self, key: str) -> Entry | None:
        found = self._call("KV/Range", pb.RangeRequest(key=self._key(key)), pb.RangeResponse).kvs
        return self._entry(found[0]) if found else None

    def get_all(self) -> tuple[list[Entry], int]:
        """Every entry at one revision, and that revision."""
        entries: list[Entry] = []
        request = self._range("")
        request.limit = _PAGE_KEYS
        while True:
            page = self._call("KV/Range", request, pb.RangeResponse)
            entries += map(self._entry, page.kvs)
            request.revision = request.revision or page.header.revision
            if not page.more:
                return entries, request.revision
            request.key = page.kvs[-1].key + b"\0"

    def change_if(self, key: str, value: bytes | None, operations: Sequence[Operation]) -> bool:
        """Applies the operations atomically if `key` has this value or, for None, is absent."""
        if value:
            test = pb.Compare(key=self._key(key), target=pb.Compare.VALUE, value=value)
        else:
            test = pb.Compare(key=self._key(key), target=pb.Compare.CREATE, create_revision=0)
        request = pb.TxnRequest(compare=[test], success=map(self._operation, operations))
        return self._call("KV/Txn", request, pb.TxnResponse).succeeded

    def check_writable(self) -> None:
        """Raises if etcd has an alarm or this user may not write, and changes nothing."""
        # etcd checks both before it finds that the condition is false.
        self.change_if("absent", b"never", [Operation("absent", b"never")])

    def status(self, least_revision: int) -> pb.StatusResponse:
        """The state of a member that has this revision. It may have only the header."""
        try:
            status = self._call("Maintenance/Status", pb.StatusRequest(), pb.StatusResponse)
        except UnavailableError as error:
            # Some releases of etcd answer only a user with the root role.
            if "permission denied" not in str(error):
                raise
            header = self._call("KV/Range", self._range("absent"), pb.RangeResponse).header
            status = pb.StatusResponse(header=header)
        if status.header.revision < least_revision:
            raise self._down("the member that answered is behind the others")
        return status

    def grant(self, seconds: int) -> int:
        request = pb.LeaseGrantRequest(ttl=seconds)
        return self._call("Lease/LeaseGrant", request, pb.LeaseResponse).id

    def keep_alive(self, lease: int) -> bool:
        """Renews an etcd lease, and returns whether it still existed."""
        request = pb.LeaseRequest(id=lease)
        return self._call("Lease/LeaseKeepAlive", request, pb.LeaseResponse).ttl > 0

    def revoke(self, lease: int) -> None:
        self._call("Lease/LeaseRevoke", pb.LeaseRequest(id=lease), pb.LeaseResponse)

    def watch(self, known: int) -> Iterator[list[Entry]]:
        """Yields whole transactions from the revision `known` on, until the connection breaks."""
        span = self._range("")
        # A watch from known + 1 could miss that revision's deletions, if etcd is compacted there.
        create = pb.WatchRequest.Create(
            key=span.key, range_end=span.range_end, start_revision=known
        )
        request = pb.WatchRequest(create_request=create).SerializeToString()
        stream = self._members[self._latest].stream("Watch/Watch", request)
        with contextlib.suppress(OSError), contextlib.closing(stream):
            for response in map(pb.WatchResponse.FromString, stream):
                if response.compact_revision:
                    raise CompactedError
                if response.canceled:
                    return
                yield [
                    self._entry(event.kv, is_deleted=event.type == event.DELETE)
                    for event in response.events
                ]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for member in self._members:
            member.close()

    def _call(self, method: str, request: Message, response: type[M]) -> M:
        first, cause = self._latest, ""
        for number in [*range(first, len(self._members)), *range(first)]:
            try:
                answer = self._members[number].call(method, request.SerializeToString())
            except OSError as error:
                cause = str(error)
                self._raise_if_final(cause)
            else:
                self._latest = number
                return response.FromString(answer)
        raise self._down(cause)

    def _raise_if_final(self, cause: str) -> None:
        """Raises for a failure that another member of etcd would only repeat."""
        if "lease not found" in cause:
            raise lease_ended() from None
        if any(words in cause for words in ("too many operations", "too large", "larger than max")):
            raise InvalidArgumentError(
                f"the change is past etcd's limit for one transaction ({cause}); make a smaller "
                "one, or raise etcd's --max-txn-ops and --max-request-bytes",
                Reason.OVER_LIMIT,
            ) from None
        if "database space exceeded" in cause:
            raise self._down(
                "its NOSPACE alarm is raised; compact and defragment it, and then run "
                "`etcdctl alarm disarm`"
            ) from None

    def _down(self, cause: str) -> UnavailableError:
        return UnavailableError(
            f"the cluster's catalog cannot be used, as etcd at {self._options} failed: {cause}",
            Reason.CATALOG_DOWN,
        )

    def _operation(self, operation: Operation) -> pb.RequestOp:
        key = self._key(operation.key)
        if operation.value is None:
            span = self._range(operation.key) if operation.is_prefix else pb.RangeRequest(key=key)
            return pb.RequestOp(request_delete_range=span)
        put = pb.PutRequest(key=key, value=operation.value, lease=operation.lease)
        return pb.RequestOp(request_put=put)

    def _key(self, key: str) -> bytes:
        return (self._options.prefix + key).encode()

    def _range(self, prefix: str) -> pb.RangeRequest:
        start = self._key(prefix)
        return pb.RangeRequest(key=start, range_end=start[:-1] + bytes([start[-1] + 1]))

    def _entry(self, pair: pb.KeyValue, *, is_deleted: bool = False) -> Entry:
        key = pair.key.decode(errors="replace").removeprefix(self._options.prefix)
        return Entry(key, None if is_deleted else pair.value, pair.mod_revision)
