"""Settings of Python itself that keep the event loop from waiting for long."""

import gc
import sys
import time

# The loop gives up the GIL a dozen times in one call, and waits this long each time to get it back
# from a thread that runs Python code. The default is 5 ms.
_SWITCH_SECONDS = 0.0005
_LONG_COLLECTION_SECONDS = 0.004
# The default of 10 lets 90,000 objects gather between two full collections.
_COLLECTIONS_PER_FULL_ONE = 2
_UNFREEZE_SECONDS = 3600.0


def keep_pauses_short() -> None:
    """Bounds how long a thread, or the garbage collector, can stop the event loop.

    It changes the whole process, so only one that does nothing but serve should ask for it.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_PER_FULL_ONE)
    gc.callbacks.append(_Freezer())
    gc.collect()


class _Freezer:
    """Exempts the survivors of a long collection from later ones, which would be longer still.

    Their reference counts still free them. A cycle among them stays until the hourly collection of
    everything, so nothing large, such as a resource or a map's entry, may be part of one.
    """

    def __init__(self) -> None:
        self._started = 0.0
        self._unfrozen = time.monotonic()

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] < 2:
            return
        if phase == "start":
            self._started = time.thread_time()
            if time.monotonic() - self._unfrozen > _UNFREEZE_SECONDS:
                self._unfrozen = time.monotonic()
                gc.unfreeze()
        elif time.thread_time() - self._started > _LONG_COLLECTION_SECONDS:
            gc.freeze()
