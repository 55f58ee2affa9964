"""Nodes that run the real replication code on virtual time, with a faulty network and disks.

A shard's contents are the list of its writes' ids, so a replica is right if it has the list that
was last seen by anyone, and no id twice.
"""

import asyncio
import contextlib
import selectors
from dataclasses import replace

from tensortable_core.errors import Reason, TensorTableError, UnavailableError
from tensortable_server.replication.host import Host
from tensortable_server.replication.interfaces import World
from tensortable_server.replication.messages import Records, Snapshot, tip
from tensortable_server.storage.timeline import Timeline

SHARD = ("uid", 0)
# A log keeps this many records, so a follower that is further behind needs a snapshot.
KEPT_RECORDS = 40


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its time jumps to the next timer, in place of waiting."""

    def __init__(self):
        self.now = 0.0
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "nothing is left to happen"
                loop.now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self.now


def unavailable(problem):
    return UnavailableError(problem, Reason.UNREACHABLE)


class Disk:
    """What a node keeps through a crash."""

    def __init__(self):
        # None until it has a replica.
        self.timeline = None
        self.writes = ()
        # The epoch and the id of each record that is kept, by position.
        self.records = {}
        self.is_full = False
        # The nodes that it knew when it last added a member.
        self.peers = set()

    def add(self, bodies):
        for epoch, write in bodies:
            self.timeline = self.timeline.advanced(1, epoch)
            self.records[self.timeline.position] = epoch, write
            self.records.pop(self.timeline.position - KEPT_RECORDS, None)
            self.writes += (write,)


class Log:
    """A replica in memory, which is behind its disk while a write is being committed."""

    def __init__(self, process):
        self._process, self._disk = process, process.node.disk
        self._lock = asyncio.Lock()
        self.epoch = 1 << 60
        self.is_writable = True
        self.load()

    def load(self):
        self.timeline, self.writes = self._disk.timeline, self._disk.writes

    def turn(self):
        return self._lock

    async def lead(self, epoch):
        async with self._lock:
            self.epoch = epoch

    async def read(self, after):
        await self._process.sleep(0.001)
        wanted = range(
            after + 1, min(after + 8, self.timeline.position if self.timeline else 0) + 1
        )
        bodies = [self._disk.records.get(position) for position in wanted]
        return Records(bodies, 0) if bodies and all(bodies) else None

    @contextlib.asynccontextmanager
    async def snapshot(self):
        async with self._lock:
            if self.timeline is None:
                raise unavailable("it is damaged")
            snapshot = Snapshot(self.timeline, self.writes, 0)
        yield snapshot

    async def sync(self, change):
        """Makes a change on the disk. A crash may come just before it, or just after."""
        await self._process.sleep(self._process.rng.expovariate(300))
        if self._disk.is_full or not self.is_writable:
            raise unavailable("the disk takes no writes")
        change()
        await self._process.sleep(self._process.rng.expovariate(300))

    async def store_records(self, records):
        await self.sync(lambda: self._disk.add(records.bodies))

    async def store_snapshot(self, snapshot):
        def change():
            self._disk.timeline, self._disk.writes = snapshot.timeline, snapshot.contents
            self._disk.records = {}

        await self.sync(change)

    async def append(self, records):
        await self.store_records(records)
        self.load()

    async def install(self, snapshot):
        await self.store_snapshot(snapshot)
        self.load()

    async def cut(self, position):
        disk = self._disk
        dropped = range(position + 1, disk.timeline.position + 1)
        if all(at in disk.records for at in dropped):
            for at in dropped:
                del disk.records[at]
            disk.writes = disk.writes[: len(disk.writes) - len(dropped)]
            disk.timeline = disk.timeline.cut(position)
            self.load()


class Node:
    """A machine, with a clock that runs up to 4% fast or slow."""

    def __init__(self, world, name):
        self.world, self.name, self.disk = world, name, Disk()
        self.rate, self.offset = world.rng.uniform(0.96, 1.04), world.rng.uniform(0, 1000)
        self.process = None

    def start(self):
        self.process = self.process or Process(self)

    def crash(self):
        if process := self.process:
            self.process = None
            for task in list(process.tasks):
                task.cancel()


class Process:
    """One run of a node. It is its own Clock, Peers, Arbiter and Tasks."""

    def __init__(self, node):
        self.node, self.world, self.rng = node, node.world, node.world.rng
        self.tasks = {}
        self.paused_until = 0.0
        self.restores = self.world.restores
        self.host = Host(World(node.name, self, self, self, self))
        self.log = Log(self)
        self.world.report(node)
        self.see(self.world.replicas)
        self.start(self.host.run())
        self.start(self._watch())

    @property
    def replica(self):
        return self.host.replicas.get(SHARD)

    @property
    def is_paused(self):
        return self.world.now < self.paused_until

    def start(self, job):
        task = asyncio.ensure_future(job)
        self.tasks[task] = None
        task.add_done_callback(self._ended)
        if self.node.process not in (self, None):
            task.cancel()
        return task

    def _ended(self, task):
        del self.tasks[task]
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, TensorTableError):
            self.world.failures.append(error)

    def now(self):
        return self.node.offset + self.node.rate * self.world.now

    async def sleep(self, seconds):
        await asyncio.sleep(seconds / self.node.rate + 1e-6)
        await self._wake()

    async def _wake(self):
        while self.is_paused:
            await asyncio.sleep(self.paused_until - self.world.now + self.rng.uniform(1e-6, 0.01))

    def see(self, replicas):
        replicas = replace(replicas, restores=self.restores)
        if self.node.name not in (replicas.primary, *replicas.followers):
            if self.replica:
                self.host.remove(SHARD)
        elif self.replica:
            self.replica.update(replicas)
        else:
            self.host.add(SHARD, self.log, replicas)

    async def _watch(self):
        while True:
            await self.sleep(self.rng.uniform(0.02, 0.4))
            if self.is_usable:
                self.see(self.world.replicas)

    @property
    def is_usable(self):
        return self.world.reaches(self.node.name, "etcd") and self.restores == self.world.restores

    async def _call(self, target, serve, timeout):
        """Sends a request that the network may lose, delay or repeat, and likewise its answer."""
        world, answer = self.world, asyncio.get_running_loop().create_future()

        async def travel():
            if await world.carry(self.node.name, target):
                outcome = await serve()
                if await world.carry(target, self.node.name) and not answer.done():
                    answer.set_result(outcome)

        for _ in range(1 + (self.rng.random() < world.noise)):
            world.start(travel())
        await asyncio.wait([answer], timeout=timeout / self.node.rate)
        await self._wake()
        outcome = answer.result() if answer.done() else unavailable(f"{target} is silent")
        if isinstance(outcome, TensorTableError):
            raise outcome
        return outcome

    async def _call_peer(self, name, handle, timeout):
        async def serve():
            process = self.world.nodes[name].process
            if process is None or process.restores != self.restores:
                return unavailable(f"{name} refuses")
            return await process.serve(handle)

        return await self._call(name, serve, timeout)

    async def serve(self, handle):
        """Runs a call here, and gives its result or its error."""

        async def run():
            await self._wake()
            return await handle(self)

        await asyncio.wait([task := self.start(run())])
        return unavailable("it crashed") if task.cancelled() else task.exception() or task.result()

    async def send(self, node, request, timeout):
        async def handle(process):
            if process.replica is None:
                raise unavailable("the shard is not placed there")
            return await process.replica.answer(request)

        return await self._call_peer(node, handle, timeout)

    async def beat(self, node, beats, timeout):
        async def handle(process):
            return process.host.answer_beats(beats)

        return await self._call_peer(node, handle, timeout)

    async def swap(self, shard, old, new):
        if not {old.primary, *old.in_sync}.issuperset(new.in_sync):
            self.node.disk.peers = set(self.world.members)

        async def serve():
            if self.restores != self.world.restores:
                return unavailable("etcd was restored")
            if self.world.replicas.revision != old.revision:
                return None
            return self.world.store(new)

        return await self._call("etcd", serve, 1.0)

    async def report(self, shard, node, problem, *, answers):
        pass

    async def write(self, write, *, replaces):
        """Commits a write as the server's writer does, as a record or as whole new contents."""
        log, replica = self.log, self.replica
        if replica is None:
            raise unavailable("the shard is not placed here")
        async with log.turn():
            replica.check_writable()
            if log.timeline is None:
                raise unavailable("it is damaged")
            if write not in log.writes:
                if replaces:
                    entry = Snapshot(log.timeline.replaced(log.epoch), (*log.writes, write), 0)
                    end, store = tip(entry.timeline), log.store_snapshot
                else:
                    entry = Records([(log.epoch, write)], 0)
                    end, store = tip(log.timeline.advanced(1, log.epoch)), log.store_records
                await replica.commit(entry, end, lambda: store(entry))
                log.load()
                replica.check_copies()
            self.world.observe(self, "a write")


class Network:
    """The links between the nodes and etcd, and the replica set that etcd holds."""

    def __init__(self, rng, replicas):
        self.rng, self.replicas, self.restores = rng, replicas, 0
        self.nodes = {name: Node(self, name) for name in (replicas.primary, *replicas.followers)}
        self.nodes[replicas.primary].disk.timeline = Timeline(0, ((0, 1 << 60),), True)
        # The nodes that are in the catalog, and those that have reported since a restore.
        self.members, self._reported = set(self.nodes), set()
        # The pairs whose messages are lost in that direction, once for each fault that cuts them.
        self.cuts = []
        # The chance that a message is lost, that it is late, and that it is repeated.
        self.noise = 0.0
        self.failures = []
        self._tasks = set()

    @property
    def now(self):
        return asyncio.get_running_loop().time()

    def start(self, job):
        self._tasks.add(task := asyncio.ensure_future(job))
        task.add_done_callback(self._tasks.discard)
        return task

    def reaches(self, source, target):
        return (source, target) not in self.cuts

    async def carry(self, source, target):
        is_late = self.rng.random() < self.noise
        await asyncio.sleep(self.rng.uniform(0, 8) ** 2 / 8 if is_late else self.rng.random() / 300)
        return self.reaches(source, target) and self.rng.random() >= self.noise

    def restore(self, replicas, members):
        """Puts back a snapshot, which the first node to start can tell."""
        self.replicas = replace(replicas, awaited=tuple(sorted(members)))
        self.restores, self._reported = self.restores + 1, set()

    def report(self, node):
        """What a node that starts does while any is awaited."""
        if (old := self.replicas).awaited:
            self._reported.add(node.name)
            new = old.with_copy_on(node.name) if node.disk.timeline else old
            awaited = {*old.awaited, *node.disk.peers} - self._reported
            self.store(replace(new, awaited=tuple(sorted(awaited))))

    def store(self, new):
        successor = "" if new.successor == new.primary else new.successor
        self.replicas = replace(new, revision=self.replicas.revision + 1, successor=successor)
        return self.replicas
