"""What is fuzzed. Each target takes any bytes, and may only fail with one of our own errors.

Checksums are recomputed over the input, which would otherwise never get past them, and whatever
loads is then used.
"""

import contextlib
import json
import shutil
import socket
import zlib
from dataclasses import replace

import numpy as np

from tensortable_core.dtypes import DType
from tensortable_core.errors import DataLossError, InvalidArgumentError, ResourceExhaustedError
from tensortable_core.fields import Field
from tensortable_core.initializers import Normal
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.contents import contents_from
from tensortable_core.kernels.deltas import checked_deltas
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import Entry, MapContents, unmetered
from tensortable_core.kernels.writes import Remove, Steps, Store, plan_writes
from tensortable_core.optimizers import Adagrad, Adam
from tensortable_core.packed_tensors import pack
from tensortable_core.settings import Progress, Settings
from tensortable_core.spec import MAP_SPEC, Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.frames import (
    FrameSocket,
    Joiner,
    error_from_failure,
    read_frame,
    to_frames,
)
from tensortable_core.wire.map_encoding import decode_map, encode_map
from tensortable_core.wire.settings import progress_from_message, progress_to_message
from tensortable_core.wire.specs import spec_from_message, spec_to_message
from tensortable_server.receipts import Receipt, Receipts
from tensortable_server.storage.array_files import ArrayWriter
from tensortable_server.storage.disk import Disk
from tensortable_server.storage.journal import Journal
from tensortable_server.storage.manifest import MANIFEST, with_checksum
from tensortable_server.storage.records import Record
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.volume import Volume

_NUMBERS = np.arange(3)
_MATRIX = np.arange(6, dtype=np.float32).reshape(3, 2)
_TEXT = Strings(
    DType.STR, (3,), np.frombuffer("aé long string".encode(), np.uint8), np.array([0, 0, 1, 15])
)
_ROW = Field("", DType.FLOAT32, (2,))
_RECORD = (Field("row", DType.FLOAT32, (2,)), Field("text", DType.STR))
_PLAIN = [
    (Spec(Kind.TABLE, DType.INT64, (_ROW,)), Change(_NUMBERS, [_MATRIX])),
    (Spec(Kind.TABLE, DType.STR, _RECORD), Change(_TEXT, [_MATRIX, _TEXT])),
    (Spec(Kind.EMBEDDING, fields=(_ROW,)), Change(_NUMBERS, [_MATRIX])),
    (MAP_SPEC, Change(_TEXT, [_MATRIX])),
]
# The ttl is so long that the seeds' rows are still there.
_TIMED = Settings(Adam(0.1), ttl=4e9, max_rows=4)
_ADAGRAD = Settings(Adagrad(0.1))
_GATED = Settings(max_rows=4, evict="least_frequent", admit_after=2)
_BUCKETS = np.arange(18, dtype=np.uint32).reshape(2, 9)
_TRAINED = [
    (
        Spec(Kind.TABLE, DType.INT64, (_ROW,), settings=_GATED),
        Change(
            _NUMBERS,
            [_MATRIX],
            [_NUMBERS, _NUMBERS + 20],
            Progress(_GATED, age=9),
            _NUMBERS,
            _BUCKETS,
        ),
    ),
    (
        Spec(Kind.TABLE, DType.INT64, (_ROW,), initializer=Normal(1, seed=1), settings=_TIMED),
        Change(_NUMBERS, [_MATRIX], [_MATRIX, _MATRIX, _NUMBERS + 10], Progress(_TIMED, 3, 5)),
    ),
    (
        Spec(Kind.EMBEDDING, fields=(_ROW,), settings=_ADAGRAD),
        Change(_NUMBERS, [_MATRIX], [_MATRIX], Progress(_ADAGRAD, 3)),
    ),
]
_MUTABLE = _PLAIN + _TRAINED
_STATIC = [(replace(spec, mutable=False), change) for spec, change in _PLAIN[:3]]
_RECEIPT = Receipt(b"writer", 1, 4e9, b"reply")


class Messages:
    """The first byte picks the type of message."""

    def __init__(self, scratch):
        calls = [each for each in vars(methods).values() if isinstance(each, methods.Method)]
        self._types = list(dict.fromkeys(t for c in calls for t in (c.request, c.response)))

    def seeds(self):
        for number, message_type in enumerate(self._types):
            fields = message_type.DESCRIPTOR.fields
            names = [f.name for f in fields if f.message_type and f.message_type.name == "Tensor"]
            head = message_type()
            for array, (spec, _) in ((_MATRIX, _TRAINED[0]), (_TEXT, _PLAIN[1])):
                if hasattr(head, "spec"):
                    head.spec.CopyFrom(spec_to_message(spec))
                packet = Packet(head, **dict.fromkeys(names, array))
                yield bytes([number]) + b"".join(encode(packet))

    def run(self, data):
        message_type = self._types[_choice(data, self._types)]
        with contextlib.suppress(InvalidArgumentError):
            packet = decode(message_type, data[1:])
            again = b"".join(encode(packet))
            assert b"".join(encode(decode(message_type, again))) == again
            if hasattr(packet.head, "spec"):
                assert str(spec_from_message(packet.head.spec))
            return True
        return False


class Frames:
    def __init__(self, scratch):
        pass

    def seeds(self):
        for last in (False, True):
            for frame, _ in to_frames([b"payload"], last=last, method="/a/b"):
                yield b"".join(frame)

    def run(self, data):
        with contextlib.suppress(InvalidArgumentError, ResourceExhaustedError):
            frame, payload = read_frame(memoryview(data))
            assert frame.failure is None or error_from_failure(frame.failure).code
            if frame.size:
                Joiner(frame.size).add(frame, payload)
            return True
        return False


class SocketFrames:
    """Bytes on a direct connection. The first says how many arrive at a time."""

    def __init__(self, scratch):
        pass

    def seeds(self):
        frames = [b"", *Frames(None).seeds()]
        for step in (0, 6, 255):
            yield bytes([step]) + b"".join(len(frame).to_bytes(4) + frame for frame in frames)

    def run(self, data):
        step, data = 1 + sum(data[:1]), data[1:]
        sender, receiver = socket.socketpair()
        frames, received = FrameSocket(receiver), []
        with sender, receiver, contextlib.suppress(ConnectionAbortedError):
            for start in range(0, len(data), step):
                sender.sendall(data[start : start + step])
                received += map(bytes, iter(frames.receive, None))
        whole = b"".join(len(frame).to_bytes(4) + frame for frame in received)
        rest = data[len(whole) :]
        assert data.startswith(whole)
        assert len(rest) < 4 + int.from_bytes(rest[:4])
        return sum(map(Frames(None).run, received)) > 0


class MapEncoding:
    def __init__(self, scratch):
        pass

    def seeds(self):
        yield b"".join(encode_map([Entry.of(_TEXT, _MATRIX), Entry.of(_NUMBERS, _TEXT)]))[:-4]

    def run(self, data):
        encoded = memoryview(data + zlib.crc32(data).to_bytes(4, "little"))
        with contextlib.suppress(InvalidArgumentError):
            _use(MapContents.from_entries(decode_map(encoded)))
            return True
        return False


class _UnsyncedDisk(Disk):
    def sync(self, file):
        pass

    def sync_directory(self, directory):
        pass


class _Stored:
    """A folder for each kind of resource, of which the first byte picks one."""

    resources = _MUTABLE + _STATIC

    def __init__(self, scratch):
        self.volume = Volume()
        self.volume.disk = _UnsyncedDisk()
        self.folders = []
        for number, (spec, change) in enumerate(self.resources):
            files = ResourceFiles(self.volume, scratch / str(number), "uid", spec)
            shutil.rmtree(files.path, ignore_errors=True)
            files.path.mkdir()
            files.store(_contents(spec, change), None, [_RECEIPT], 1)
            self.folders.append(files)

    def run(self, data):
        number = _choice(data, self.folders)
        files, spec = self.folders[number], self.resources[number][0]
        self.write(files, data[1:])
        try:
            contents = ResourceFiles(self.volume, files.path, "uid", spec).load(
                unmetered, Receipts()
            )
        except DataLossError:
            return False
        if contents is not None:
            _use(contents, self.resources[number][1])
        return True


class Journals(_Stored):
    """The bodies of records, between separators, and then a raw tail."""

    resources = _MUTABLE
    _SEPARATOR = b"<record>"

    def seeds(self):
        for number, (spec, change) in enumerate(self.resources):
            journal, bodies = self._journal(self.folders[number]), []
            journal.append_bodies = lambda new, bodies=bodies: bodies.extend(map(b"".join, new))
            second = change if spec.kind is Kind.EMBEDDING else Change(change.keys, [])
            writes = [(change, _RECEIPT), (second, None), (change, None)]
            journal.append([Record(*write, time=1, epoch=1) for write in writes])
            yield bytes([number]) + self._SEPARATOR.join([*bodies, b"torn"])

    def _journal(self, files):
        return Journal(self.volume, files.path / files.manifest.journals[0], "uid")

    def write(self, files, data):
        *bodies, tail = data.split(self._SEPARATOR)
        journal = self._journal(files)
        journal.create()
        journal.append_bodies([[body] for body in bodies])
        with journal.path.open("ab") as file:
            file.write(tail)


class Manifests(_Stored):
    def seeds(self):
        for number, files in enumerate(self.folders):
            body = json.loads(files.manifest.encode().partition(b"\n")[2])
            yield bytes([number]) + json.dumps(body, separators=(",", ":")).encode()

    def write(self, files, data):
        (files.path / MANIFEST).write_bytes(with_checksum(data))


class Snapshots(_Stored):
    """The second byte picks an array file, and the rest takes its place."""

    def seeds(self):
        for number, files in enumerate(self.folders):
            for position, array in enumerate(files.manifest.snapshot.arrays):
                content = (files.path / array.name).read_bytes()
                is_map = self.resources[number][0] is MAP_SPEC
                yield bytes([number, position]) + (content[:-4] if is_map else content)

    def write(self, files, data):
        snapshot, content = files.manifest.snapshot, data[1:]
        if self.resources[self.folders.index(files)][0] is MAP_SPEC:
            content += zlib.crc32(content).to_bytes(4, "little")
        writer = ArrayWriter(self.volume, lambda: files.path / "999999.array", np.uint8, ())
        writer.append(np.frombuffer(content, np.uint8))
        arrays = list(snapshot.arrays)
        arrays[_choice(data, arrays)] = writer.seal()
        manifest = replace(files.manifest, snapshot=replace(snapshot, arrays=tuple(arrays)))
        (files.path / MANIFEST).write_bytes(manifest.encode())


TARGETS = {
    "messages": Messages,
    "frames": Frames,
    "socket_frames": SocketFrames,
    "map_encoding": MapEncoding,
    "journals": Journals,
    "manifests": Manifests,
    "snapshots": Snapshots,
}


def _choice(data, options):
    return data[0] % len(options) if data else 0


def _contents(spec, change):
    if spec.kind is Kind.MAP:
        return MapContents.from_entries([Entry.of(change.keys, change.values[0])])
    is_table = spec.kind is Kind.TABLE
    builder = ColumnsBuilder(spec.stored_fields, Workspace())
    builder.append([change.keys, *change.values] if is_table else change.values)
    contents = contents_from(spec, builder.finish(), builder.rows, Workspace())
    if change.progress:
        contents.resume(change.progress, Workspace())
        contents.plan(change).run()
    return contents


def _write(contents, write):
    plan = plan_writes(contents, [write])
    [change], edit = plan.changes, plan.edit
    # The journal must be able to hold what follows from a fuzzed step count or write time.
    if change.progress:
        assert progress_from_message(progress_to_message(change.progress)) == change.progress
    edit.run()


def _use(contents, change=None):
    if isinstance(contents, MapContents):
        assert all(contents.get([pack(entry.key)]) == [entry] for entry in contents.entries())
        encoded = memoryview(b"".join(encode_map(contents.entries())))
        assert len(list(decode_map(encoded))) == contents.size
        return
    # A fuzzed row may be about to expire.
    contents.clock.is_stopped = True
    assert contents.copy_to(Workspace()).rows == contents.size
    if contents.progress.settings.optimizer:
        # Refused if the fuzzed state is not finite.
        with contextlib.suppress(InvalidArgumentError):
            step = checked_deltas(contents.spec, contents.size, change.keys, _MATRIX, "gradients")
            _write(contents, Steps([step]))
    if isinstance(contents, TableContents):
        rows = contents.locate(change.keys)
        assert all(len(column.take(rows)) == len(rows) for column in contents.values)
        if contents.spec.mutable:
            _write(contents, Store(Change(change.keys, change.values)))
            _write(contents, Remove(change.keys))
            assert np.all(contents.locate(change.keys) < 0)
            list(contents.repack_strings())
