"""A server on a data directory, and what it holds as plain Python values."""

import asyncio
import contextlib

import tensortable as tt
from tensortable_server import Server, work


@contextlib.contextmanager
def serving(path):
    """The server and a client of it."""
    with Server(data_dir=path) as server, tt.connect(server.address) as client:
        yield server, client


def restart(server):
    server.stop()
    server.start()


def wait_for_background_work(server):
    """Waits for snapshots and deletions, so that a run's file operations come in one order."""

    async def wait():
        store = server._service._store
        while tasks := [each.snapshot for each in store._persistences.values() if each.snapshot]:
            await asyncio.wait(tasks)
            await asyncio.sleep(0)
        await store.finish_discarding()

    asyncio.run_coroutine_threadsafe(wait(), work.shared_loop()).result()


def contents_of(client, name, kind):
    """A dict by key or row number, or None for a table that awaits its rows."""
    if kind == "map":
        return {key.item(): value.tolist() for key, value in client.open_map(name).items()}
    if kind == "embedding":
        return dict(enumerate(client.open_embedding(name).export().tolist()))
    if (table := client.open_table(name)).info().event_time:
        return {row.pop("key"): row for row in table.export_arrow().to_pylist()}
    try:
        keys, values = table.export()
    except tt.FailedPreconditionError:
        return None
    assert len(set(keys.tolist())) == len(keys)
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def everything(client):
    return {
        each.name: contents_of(client, each.name, each.kind) for each in client.list_resources()
    }


def recovered(path):
    with serving(path) as (_, client):
        return everything(client)


def folders(path):
    return sorted(each.name for each in (path / "resources").iterdir())


def folder_of(path, handle):
    return path / "resources" / handle.info().uid
