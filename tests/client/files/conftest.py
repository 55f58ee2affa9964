import pytest

from tests.client.samples import as_dict


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        path = tmp_path / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


@pytest.fixture
def load(client, write):
    """The entries that a file with this name and data gives."""

    def load(name, data, /, **options):
        with client.load_table(None, write(name, data), **options) as table:
            return as_dict(table)

    return load
