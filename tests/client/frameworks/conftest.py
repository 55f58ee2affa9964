import pytest

from tensortable._session import Connection


@pytest.fixture
def calls(monkeypatch):
    """The methods of the calls that this process makes from here on, but for its lease's."""
    made, perform = [], Connection.call

    def record(connection, call, deadline):
        if "Lease" not in call.method.path:
            made.append(call.method.path.rpartition("/")[2])
        return perform(connection, call, deadline)

    monkeypatch.setattr(Connection, "call", record)
    return made
