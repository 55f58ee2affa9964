import pytest

from tensortable._transport.retries import Attempts
from tensortable_core.errors import Reason
from tensortable_server.resources import persistence
from tensortable_server.storage import catalog_file, volume
from tensortable_server.storage.disk import Disk
from tests.server.storage.simulated_disk import SimulatedDisk


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def frequent_snapshots(monkeypatch):
    """After every third write to a small resource."""
    monkeypatch.setattr(persistence, "SLACK_RECORDS", 2)


@pytest.fixture
def simulate(monkeypatch):
    """Puts the next server under a directory on a simulated disk. None puts back the real one."""
    monkeypatch.setattr(catalog_file, "_BALLAST_BYTES", 4096)
    pause_after = Attempts.pause_after

    def give_up_on_failed_storage(attempts, error):
        # The client would otherwise wait out its timeout for a restart.
        if getattr(error, "reason", None) == Reason.STORAGE_FAILED:
            raise error
        return pause_after(attempts, error)

    monkeypatch.setattr(Attempts, "pause_after", give_up_on_failed_storage)

    def install(root):
        if root:
            root.mkdir(exist_ok=True)
        disk = SimulatedDisk(root) if root else Disk()
        monkeypatch.setattr(volume, "Disk", lambda: disk)
        return disk

    return install
