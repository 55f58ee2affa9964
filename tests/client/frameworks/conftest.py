import pytest

from tensortable._transport.driver import Driver


@pytest.fixture
def calls(monkeypatch):
    """The methods of the calls that this process makes from here on, but for its lease's."""
    made, perform = [], Driver._perform

    def record(driver, call, deadline):
        if "Lease" not in call.method.path:
            made.append(call.method.path.rpartition("/")[2])
        return perform(driver, call, deadline)

    monkeypatch.setattr(Driver, "_perform", record)
    return made
