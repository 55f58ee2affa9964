"""Steps with keys_from, as a client in another language sends them."""

import grpc
import numpy as np
import pytest

import tensortable as tt
from tensortable_core.proto.batches_pb2 import BatchRequest, KeysFrom, Step, WriteBatchRequest
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.rows_pb2 import ApplyGradientsRequest
from tests.support.plain import Stubs, array_of, tensor


@pytest.fixture
def steps(client, container):
    client.create_embedding("next", np.int32([[1], [2], [0]]))
    client.create_embedding("floats", np.ones((3, 1)), mutable=True, optimizer=tt.Sgd(1))

    def lookup(name="next", ids=None, source=None):
        request = EmbeddingLookupRequest(
            embedding=Ref(container=container, name=name),
            ids=None if ids is None else tensor(np.array(ids)),
        )
        return Step(lookup=request, keys_from=None if source is None else KeysFrom(step=source))

    gradients = ApplyGradientsRequest(resource=Ref(container=container, name="floats"))
    return lookup, gradients


def test_an_empty_keys_from_names_the_first_step(server, steps):
    lookup, _ = steps
    request = BatchRequest(steps=[lookup(ids=[0, 2]), lookup(source=0), lookup(source=1)])
    with Stubs(server.address) as stubs:
        (response,) = stubs.RunBatch(request)
    assert list(response.steps) == [0, 1, 2]
    assert [array_of(each).tolist() for each in response.tensors] == [
        [[1], [0]],
        [[2], [1]],
        [[0], [2]],
    ]


def test_a_wrong_keys_from_is_refused_with_its_step(server, steps):
    lookup, gradients = steps
    cases = {
        "step 1 does not come before it": [lookup(ids=[0]), lookup(source=1)],
        "both keys_from and the tensor ids": [lookup(ids=[0]), lookup(ids=[0], source=0)],
        "gives float64": [lookup("floats", [0]), lookup(source=0)],
        "has no result": [Step(apply_gradients=gradients), lookup(source=0)],
        "only a find": [lookup(ids=[0]), Step(apply_gradients=gradients, keys_from=KeysFrom())],
    }
    with Stubs(server.address) as stubs:
        for problem, each in cases.items():
            with pytest.raises(grpc.RpcError, match=f"step 1 of the batch.*{problem}") as raised:
                list(stubs.RunWriteBatch(WriteBatchRequest(steps=each)))
            assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
