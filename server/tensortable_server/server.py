"""The server as an ordinary object."""

from __future__ import annotations

import asyncio
import atexit
import math
import os
import threading
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, Self, TypeVar

from tensortable_core.addresses import checked_address
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_server import work
from tensortable_server.memory import checked_limit, default_limit
from tensortable_server.service import Service, Settings

T = TypeVar("T")


class Server:
    """The real server, on a background thread of this process. It is serving once constructed.

    Port 0 picks a free port, which `address` then shows. Without a `data_dir`, everything is lost
    when it stops. `memory_limit` is in bytes or such as "8GiB", and defaults to a share of the
    control group's or the machine's memory. A client that is silent for `lease_seconds` loses its
    pins.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:0",
        *,
        data_dir: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        lease_seconds: float = 30,
    ) -> None:
        if not 0 < lease_seconds < math.inf:
            raise InvalidArgumentError(
                f"lease_seconds must be above 0 and finite; got {lease_seconds}", Reason.BAD_VALUE
            )
        if data_dir == "":
            raise InvalidArgumentError("data_dir must not be empty", Reason.BAD_VALUE)
        self._address = checked_address(address)
        self._settings = Settings(
            None if data_dir is None else Path(data_dir).expanduser().absolute(),
            default_limit() if memory_limit is None else checked_limit(memory_limit),
            lease_seconds,
        )
        self._service: Service | None = None
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self.start()

    @property
    def address(self) -> str:
        """What to pass to `tensortable.connect`."""
        return self._address

    @property
    def memory_limit(self) -> int:
        """In bytes."""
        return self._settings.memory_limit

    def start(self) -> None:
        """Serves again on the same address, as after a restart. Does nothing while serving."""
        with self._lock:
            if self._service is None:
                self._service = _wait_for(Service.start(self._address, self._settings))
                self._address = self._service.address
                atexit.register(self.stop)

    def stop(self) -> None:
        """Gives the calls in progress a few seconds to finish, and stops. Fine when stopped."""
        # A forked child has this object, but the server's threads are its parent's.
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._service is not None:
                service, self._service = self._service, None
                atexit.unregister(self.stop)
                _wait_for(service.stop())

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Server at {self._address}, {'serving' if self._service else 'stopped'}>"


def _wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, work.shared_loop()).result()
