"""A disk that fails on demand, fills up, and knows what a power cut would leave of it.

Operations reach the real files, which stand for the page cache. Beside them it keeps what has been
synced. A SQLite commit is taken to be atomic and durable, and to sync nothing else.
"""

import errno
import os
import sqlite3
import threading
from dataclasses import dataclass

from tensortable_server.storage.disk import Disk

FAULTS = ("EIO", "ENOSPC", "EIO afterwards", "short")
# How much of what was not synced is on the disk after a power cut.
SURVIVALS = ("nothing", "some", "entries")
_SECTOR = 512
_TAKE_ROOM = ("create", "write", "make_directory", "commit")


@dataclass(frozen=True)
class Node:
    """A file's bytes or a directory's entries as last synced, and the changes made since."""

    synced: bytes | dict
    changes: tuple = ()

    def after(self, changes):
        if isinstance(self.synced, dict):
            entries = dict(self.synced)
            for change in changes:
                entries.update(change)
            return {name: number for name, number in entries.items() if number is not None}
        data = bytearray(self.synced)
        for offset, written in changes:
            data += bytes(max(offset - len(data), 0))
            if written is None:
                del data[offset:]
            else:
                data[offset : offset + len(written)] = written
        return bytes(data)


def write_after_power_cut(image, path, survival, rng, number=0):
    """Makes `path` what a power cut would leave of an image."""
    node = image[number]
    is_directory = isinstance(node.synced, dict)
    if survival == "some":
        changes = [change for change in node.changes if rng.random() < 0.5]
    else:
        changes = node.changes if survival == "entries" and is_directory else ()
    if is_directory:
        path.mkdir()
        for name, child in node.after(changes).items():
            write_after_power_cut(image, path / name, survival, rng, child)
    else:
        path.write_bytes(node.after(changes))


class SimulatedDisk(Disk):
    """For everything under `root`, of which what is there already counts as synced."""

    def __init__(self, root):
        self.root = root
        self.operations = []
        # Called before each operation, while no other runs.
        self.observer = lambda: None
        # By the number of the operation.
        self.faults = {}
        self.dies_at = None
        self.capacity = None
        # Says, of an operation's name and path, whether to leave that sync out.
        self.skips = lambda name, path: False
        self._lock = threading.RLock()
        self._nodes, self._numbers, self._open = [], {}, {}
        self._adopt(root)

    def image(self):
        with self._lock:
            return tuple(self._nodes)

    def used_bytes(self):
        with self._lock:
            files = [path for path in self._numbers if path.is_file()]
            return sum(path.stat().st_size for path in files)

    def _adopt(self, path):
        number = self._new(path, b"")
        if path.is_dir():
            self._nodes[number] = Node({each.name: self._adopt(each) for each in path.iterdir()})
        else:
            self._nodes[number] = Node(path.read_bytes())
        return number

    def _new(self, path, empty):
        self._numbers[path] = len(self._nodes)
        self._nodes.append(Node(empty))
        return self._numbers[path]

    def _change(self, number, change):
        node = self._nodes[number]
        self._nodes[number] = Node(node.synced, (*node.changes, change))

    def _link(self, path, empty):
        self._change(self._numbers[path.parent], {path.name: self._new(path, empty)})

    def _sync(self, name, path, number):
        if not self.skips(name, path):
            node = self._nodes[number]
            self._nodes[number] = Node(node.after(node.changes))

    def _perform(self, name, path, operation):
        with self._lock:
            self.observer()
            position = len(self.operations)
            self.operations.append((name, path))
            fault = self.faults.get(position)
            if self.dies_at is not None and position >= self.dies_at:
                fault = "EIO"
            if fault == "EIO":
                raise _error(name, errno.EIO)
            if fault == "ENOSPC" or (name != "write" and name in _TAKE_ROOM and self._room() <= 0):
                raise _error(name, errno.ENOSPC)
            result = operation(fault)
            if fault == "EIO afterwards":
                if name in ("open", "create"):
                    os.close(result)
                raise _error(name, errno.EIO)
            return result

    def _room(self):
        return 1 << 62 if self.capacity is None else self.capacity - self.used_bytes()

    def open(self, path, *, create):
        def operation(fault):
            file = Disk.open(self, path, create=create)
            if path not in self._numbers:
                self._link(path, b"")
            elif create:
                self._change(self._numbers[path], (0, None))
            self._open[file] = (path, self._numbers[path])
            return file

        return self._perform("create" if create else "open", path, operation)

    def write(self, file, offset, pieces):
        path, number = self._open[file]

        def operation(fault):
            data = b"".join(pieces)
            # A write within one sector, as of a journal's header, is never cut short.
            if fault == "short" and offset + len(data) > 16:
                data = data[: len(data) // 2 + 1]
            data = data[: max(os.fstat(file).st_size - offset, 0) + max(self._room(), 0)]
            if not data:
                raise _error("write", errno.ENOSPC)
            written = Disk.write(self, file, offset, [data])
            start = 0
            while start < written:
                stop = min(start + _SECTOR - (offset + start) % _SECTOR, written)
                self._change(number, (offset + start, data[start:stop]))
                start = stop
            return written

        return self._perform("write", path, operation)

    def truncate(self, file, size):
        path, number = self._open[file]

        def operation(fault):
            Disk.truncate(self, file, size)
            self._change(number, (size, None))

        self._perform("truncate", path, operation)

    def sync(self, file):
        path, number = self._open[file]
        self._perform("sync", path, lambda fault: self._sync("sync", path, number))

    def open_directory(self, path):
        directory = Disk.open_directory(self, path)
        self._open[directory] = (path, None)
        return directory

    def sync_directory(self, directory):
        path, _ = self._open[directory]

        def operation(fault):
            if path in self._numbers:
                self._sync("sync_directory", path, self._numbers[path])

        self._perform("sync_directory", path, operation)

    def make_directory(self, path):
        def operation(fault):
            Disk.make_directory(self, path)
            if path not in self._numbers:
                self._link(path, {})

        self._perform("make_directory", path, operation)

    def rename(self, source, target):
        def operation(fault):
            Disk.rename(self, source, target)
            number = self._numbers[target] = self._numbers.pop(source)
            self._change(self._numbers[target.parent], {source.name: None, target.name: number})

        self._perform("rename", target, operation)

    def remove(self, path):
        def operation(fault):
            Disk.remove(self, path)
            if self._numbers.pop(path, None) is not None:
                self._change(self._numbers[path.parent], {path.name: None})

        self._perform("remove", path, operation)

    def commit(self, database):
        path = self.root / os.path.relpath(
            database.execute("PRAGMA database_list").fetchone()[2], self.root.resolve()
        )

        def operation(fault):
            Disk.commit(self, database)
            folder = self._nodes[self._numbers[path.parent]]
            entries = {**folder.synced, path.name: self._new(path, path.read_bytes())}
            self._nodes[self._numbers[path.parent]] = Node(entries, folder.changes)

        self._perform("commit", path, operation)


def _error(operation, number):
    if operation != "commit":
        return OSError(number, os.strerror(number))
    error = sqlite3.OperationalError(os.strerror(number))
    error.sqlite_errorcode = sqlite3.SQLITE_FULL if number == errno.ENOSPC else sqlite3.SQLITE_IOERR
    return error
