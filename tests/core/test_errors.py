import copy
import json
import pickle

import pytest
from grpc import StatusCode

import tensortable as tt
from tensortable_core.errors import error_from_status


@pytest.mark.parametrize("sent", ["KEY_NOT_FOUND", "FROM_A_LATER_SERVER"])
def test_a_reason_is_typed_and_still_its_string(sent):
    error = error_from_status(StatusCode.NOT_FOUND, "gone", sent)
    for each in (error, pickle.loads(pickle.dumps(error)), copy.deepcopy(error)):
        reason = each.reason
        assert isinstance(reason, tt.Reason)
        assert (reason, f"{reason}", reason.name, json.loads(json.dumps(reason))) == (sent,) * 4
        assert reason in {sent}
        assert (reason is tt.Reason.KEY_NOT_FOUND) == (sent == "KEY_NOT_FOUND")
    assert "FROM_A_LATER_SERVER" not in tt.Reason.__members__
