"""The catalog as this node last saw it. It does no I/O, so lookups never wait for etcd."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import Message

from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.names import checked_container, checked_name
from tensortable_core.proto.cluster_pb2 import Node
from tensortable_core.proto.cluster_records_pb2 import (
    HeadRecord,
    LeaseRecord,
    LinkRecord,
    NameLeaseRecord,
    ReceiptRecord,
    ResourceRecord,
    RestoreRecord,
)
from tensortable_core.proto.resource_pb2 import Pin, Ref
from tensortable_core.shared_errors import name_moved
from tensortable_server.catalog.refusals import (
    lease_lost,
    no_such_name,
    no_such_uid,
    pin_closed,
    pin_is_elsewhere,
)
from tensortable_server.catalog.suggestions import Suggestions
from tensortable_server.catalog.uptime import Uptime
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd import LEAST_LEASE_SECONDS, Entry

M = TypeVar("M", bound=Message)


class View:
    """An in-memory copy of the catalog's keys in etcd, with indexes for lookups."""

    def __init__(self, lease_seconds: float, *, is_guarded: bool) -> None:
        self._lease_seconds, self._is_guarded = lease_seconds, is_guarded
        # This clock runs only while syncs with etcd succeed. Name lease renewals sync each second.
        self.uptime = Uptime(step=1.0)
        # By that clock: since when each node has been down, as far as this one knows.
        self._down_since: dict[str, float] = {}
        # The uids whose records have changed since this was last emptied.
        self.changed_resources: set[str] = set()
        self._suggestions = Suggestions()
        self._clear()

    def _clear(self) -> None:
        self.head = HeadRecord()
        self.head_bytes = b""
        # Set while nodes have yet to report after a restore of etcd.
        self.restore: RestoreRecord | None = None
        # etcd's revision of the last change that is in here.
        self.revision = 0
        self.names: dict[str, dict[str, LinkRecord]] = {}
        self.resources: dict[str, ResourceRecord] = {}
        # The uid that has each data_id. A resharding exchanges those of two resources.
        self.uid_of_data: dict[str, str] = {}
        self.leases: dict[str, LeaseRecord] = {}
        self.heartbeats: set[str] = set()
        # By the uptime clock: since when each lease has been without its heartbeat.
        self._heartbeat_missing_since: dict[str, float] = {}
        self.pins: dict[str, LinkRecord] = {}
        self.receipts: dict[str, ReceiptRecord] = {}
        self.nodes: dict[str, Node] = {}
        # The address of each node that is up.
        self.up: dict[str, str] = {}
        self.name_leases: dict[str, NameLeaseRecord] = {}
        # By uid: the keys of its names and pins.
        self.references: dict[str, set[str]] = {}
        self.name_count = 0
        self._revoked: set[str] = set()

    @property
    def version(self) -> int:
        return self.head.version

    @property
    def leader(self) -> str:
        """The node that does the catalog's maintenance. Nothing breaks if two do it at once."""
        return min(self.up, default="")

    def replace(self, entries: Iterable[Entry], revision: int) -> None:
        self.changed_resources.update(self.resources)
        self._clear()
        self.apply(entries)
        self.revision = revision

    def apply(self, entries: Iterable[Entry]) -> None:
        """Applies whole transactions, and skips those that the view already has."""
        known = self.revision
        for entry in entries:
            if entry.revision > known:
                self._apply_entry(entry)
                self.revision = max(self.revision, entry.revision)
        now = self.uptime.seconds
        self._down_since = {
            node: self._down_since.get(node, now) for node in self.nodes if node not in self.up
        }

    def _apply_entry(self, entry: Entry) -> None:
        key, value = entry.key, entry.value
        kind, slash, rest = key.partition("/")
        match kind + slash:
            case keys.HEAD:
                self.head_bytes = value or b""
                self.head = HeadRecord.FromString(self.head_bytes)
            case keys.RESTORE:
                self.restore = None if value is None else RestoreRecord.FromString(value)
                self.changed_resources.update(self.resources)
            case keys.NAMES:
                container, _, name = rest.partition(":")
                names = self.names.setdefault(container, {})
                self.name_count += (value is not None) - (name in names)
                self._relink(names, name, key, value)
                if not names:
                    del self.names[container]
            case keys.PINS:
                self._relink(self.pins, key, key, value)
            case keys.RESOURCES:
                if (old := self.resources.get(rest)) and self.uid_of_data.get(old.data_id) == rest:
                    del self.uid_of_data[old.data_id]
                _store(self.resources, rest, ResourceRecord, value)
                if (new := self.resources.get(rest)) and new.data_id:
                    self.uid_of_data[new.data_id] = rest
                self.changed_resources.add(rest)
            case keys.LEASES:
                _store(self.leases, rest, LeaseRecord, value)
                self._track_missing_heartbeat(rest)
            case keys.HEARTBEATS:
                (self.heartbeats.discard if value is None else self.heartbeats.add)(rest)
                self._track_missing_heartbeat(rest)
            case keys.RECEIPTS:
                _store(self.receipts, rest, ReceiptRecord, value)
            case keys.NODES:
                _store(self.nodes, rest, Node, value)
            case keys.NAME_LEASES:
                _store(self.name_leases, rest, NameLeaseRecord, value)
            case keys.UP if value is not None:
                self.up[rest] = value.decode()
            case keys.UP:
                self.up.pop(rest, None)
            case keys.REVOKED:
                (self._revoked.discard if value is None else self._revoked.add)(rest)

    def _track_missing_heartbeat(self, lease_id: str) -> None:
        lease = self.leases.get(lease_id)
        if lease and lease.seconds and lease_id not in self.heartbeats:
            self._heartbeat_missing_since.setdefault(lease_id, self.uptime.seconds)
        else:
            self._heartbeat_missing_since.pop(lease_id, None)

    def _relink(self, links: dict[str, LinkRecord], at: str, key: str, value: bytes | None) -> None:
        """Stores or deletes a name or a pin, and updates its resource's references."""
        if old := links.get(at):
            self.references[old.uid].remove(key)
            if not self.references[old.uid]:
                del self.references[old.uid]
        _store(links, at, LinkRecord, value)
        if new := links.get(at):
            self.references.setdefault(new.uid, set()).add(key)

    def link_of(self, container: str, name: str) -> LinkRecord | None:
        return self.names.get(container, {}).get(name)

    def unnamed_in(self, container: str) -> list[str]:
        """The uids of the resources that only pins keep, sorted."""
        pinned = {link.uid for link in self.pins.values()}
        pinned.difference_update(link.uid for link in self.names.get(container, {}).values())
        return sorted(uid for uid in pinned if self.resources[uid].container == container)

    def is_name_in_use(self, key: str) -> bool:
        """Whether a key of etcd's is a name that means a resource, or the prefix of such names."""
        container, _, name = key.removeprefix(keys.NAMES).partition(":")
        names = self.names.get(container, {}) if key.startswith(keys.NAMES) else {}
        return name in names if name else bool(names)

    def is_unconfirmed(self, version: int) -> bool:
        """Whether a node may still serve a name that had left its resource by this version."""
        return 0 < self.head.unconfirmed_since <= version

    def resolve(self, ref: Ref) -> LinkRecord:
        """Finds the name or pin that a Ref means. The caller checks the Ref's `spec_id`."""
        if ref.HasField("pin"):
            link = self.pinned(ref.pin)
            # A guard fills the container in, and has checked the token against the one in the Ref.
            is_given = bool(ref.container) or self._is_guarded
            if is_given and self.resources[link.uid].container != checked_container(ref.container):
                raise pin_is_elsewhere(ref.container)
            return link
        # A name that is found is valid, so most calls need no check of their spelling.
        named = self.link_of(ref.container, ref.name)
        if named is not None and ref.uid in ("", named.uid):
            return named
        container = checked_container(ref.container)
        if ref.uid and not ref.name:
            record = self.resources.get(ref.uid)
            if record is None or record.container != container or ref.uid not in self.references:
                raise no_such_uid(container, ref.uid)
            return LinkRecord(uid=ref.uid)
        named = self.link_of(container, checked_name(ref.name))
        if named is None:
            nearest = self._suggestions.nearest(ref.name, self.names.get(container, {}))
            raise no_such_name(container, ref.name, nearest)
        if ref.uid not in ("", named.uid):
            raise name_moved(ref.name)
        return named

    def pinned(self, pin: Pin) -> LinkRecord:
        if link := self.pins.get(keys.pin(pin.lease, pin.number)):
            return link
        if pin.lease in self.leases or pin.lease in self._revoked:
            raise pin_closed()
        raise lease_lost(self._lease_seconds)

    def committed(self, uid: str) -> ResourceRecord:
        record = self.resources[uid]
        if not record.is_committed:
            raise FailedPreconditionError("its shards are still being made", Reason.NOT_INITIALIZED)
        return record

    def owner_of(self, lease_id: str) -> bytes | None:
        lease = self.leases.get(lease_id)
        return lease.owner if lease else None

    def container_of(self, pin: Pin) -> str:
        return self.resources[self.pinned(pin).uid].container

    def down_for(self, seconds: float) -> set[str]:
        """The nodes that have been down for over `seconds` of the time when etcd was usable."""
        now = self.uptime.seconds
        return {node for node, since in self._down_since.items() if now - since > seconds}

    def expired_leases(self) -> list[str]:
        """The clients' leases whose heartbeat has been missing for too long."""
        return [
            lease_id
            for lease_id, since in self._heartbeat_missing_since.items()
            if self.uptime.seconds - since > heartbeat_seconds(self.leases[lease_id].seconds)
        ]

    @property
    def addresses(self) -> dict[str, str]:
        """The address of each node that is in the catalog, or is awaited after a restore."""
        awaited = self.restore.awaited if self.restore else {}
        return {**awaited, **{node.id: node.address for node in self.nodes.values()}}

    def show_node(self, node: str) -> str:
        address = self.addresses.get(node)
        return f"the node {node}" + (f" at {address}" if address else "")

    def members(self) -> Iterator[Node]:
        for node in sorted(self.nodes.values(), key=lambda each: (each.address, each.id)):
            is_up = node.id in self.up
            yield Node(id=node.id, address=node.address, is_up=is_up, is_draining=node.is_draining)


def heartbeat_seconds(lease_seconds: float) -> int:
    """A lease's heartbeat lasts this long in etcd, and the lease as long again without it."""
    return max(math.ceil(lease_seconds / 2), LEAST_LEASE_SECONDS)


def _store(records: dict[str, M], key: str, kind: type[M], value: bytes | None) -> None:
    if value is None:
        records.pop(key, None)
    else:
        records[key] = kind.FromString(value)
