"""Code that uses the values of `parameters()` gives what it gives on torch's modules, or raises."""

import copy
import functools
import pickle

import pytest

import tensortable as tt

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")
twins = pytest.importorskip("tests.client.frameworks.twins")
nn, optim = torch.nn, torch.optim

# Each of these reads or changes the rows of a local module.
USES = {
    "moving average": lambda p: torch.zeros_like(p).mul_(0.9).add_(p.data, alpha=0.1),
    "moving average of all": lambda p: torch._foreach_lerp_([torch.zeros_like(p)], [p], 0.1),
    "copy": lambda p: p.detach().clone(),
    "converted copy": lambda p: p.detach().cpu().double(),
    "pickled data": lambda p: pickle.dumps(p.data),
    "deep copy of data": lambda p: copy.deepcopy(p.data),
    "numpy": lambda p: p.detach().numpy(),
    "list": lambda p: p.tolist(),
    "comparison": lambda p: torch.equal(p, torch.zeros_like(p)),
    "vector": lambda p: nn.utils.parameters_to_vector([p]),
    "row": lambda p: p[3],
    "rows": iter,
    "count of rows": lambda p: p.size(0),
    "count of rows by name": lambda p: p.size(dim=0),
    "L2 penalty": lambda p: (p**2).sum(),
    "norm": torch.linalg.norm,
    "transpose": lambda p: p.T,
    "tied head": lambda p: nn.functional.linear(torch.ones(3), p),
    "step": lambda p: p.__isub__(0.1 * p.grad),
    "step of data": lambda p: p.data.add_(p.grad, alpha=-0.1),
    "decay in the gradient": lambda p: p.grad.add_(p, alpha=0.1),
    "division": lambda p: p.data.__itruediv__(2),
    "clamp": lambda p: p.data.clamp_(-1, 1),
    "assigned rows": lambda p: p.data.__setitem__(slice(None), 0),
    "assigned data": lambda p: setattr(p, "data", torch.ones(12, 3)),
    "copied matrix": lambda p: p.data.copy_(torch.ones(12, 3)),
    "normal_": nn.init.normal_,
    "zeros_": nn.init.zeros_,
    "xavier_uniform_ of matrices": lambda p: p.dim() > 1 and nn.init.xavier_uniform_(p),
    "kaiming_normal_": nn.init.kaiming_normal_,
    "orthogonal_": lambda p: nn.init.orthogonal_(p.data),
}


@pytest.fixture
def model(client):
    return twins.remote_model(client)


def test_each_use_of_the_values_is_refused(model):
    errors = {}
    for name, use in USES.items():
        local = twins.local_model()
        for each in (local, model):
            each(*twins.batches(1)[0]).backward()
        with torch.no_grad():
            use(local.users.weight)
            try:
                use(model.users.weight)
            except tt.FailedPreconditionError as error:
                errors[name] = str(error)
    assert errors.keys() == USES.keys()
    assert all("'users'" in it and "local_parameters" in it for it in errors.values())


def test_a_copy_from_before_training_cannot_be_put_back_after_it(model):
    weight = model.users.weight
    first = weight.data.clone()
    weight.data = weight.data.clone()
    with pytest.raises(tt.FailedPreconditionError, match="local_parameters"):
        weight.data = model.items.weight.data.clone()
    model(*twins.batches(1)[0]).backward()
    with pytest.raises(tt.FailedPreconditionError, match="local_parameters"):
        weight.data = first
    with pytest.raises(tt.FailedPreconditionError, match="local_parameters"):
        first.mul_(0.9)


def test_a_weight_describes_the_rows_and_freezes_them(model):
    def describe(p):
        made = p.data.new_ones(2), torch.ones(2).to(p), torch.ones(2).type_as(p)
        return p.dim(), p.size(1), p.dtype, p.data.device, p.is_leaf, [it.dtype for it in made]

    both = model.double(), twins.local_model().double()
    assert describe(both[0].users.weight) == describe(both[1].users.weight)
    for each in both:
        each.users.weight.requires_grad = False
        each(*twins.batches(1)[0]).backward()
        twins.rows_optimizer(each).step()
    twins.assert_alike(*map(twins.weights, both))


def test_code_that_needs_no_values_leaves_the_training_as_it_is(model):
    both = model, twins.local_model()
    for each in both:
        optimizer = twins.rows_optimizer(each)
        for batch in twins.batches(2):
            each.zero_grad()
            each(*batch).backward()
            optimizer.step()
            for p in each.parameters():
                p.data = p.data.to("cpu").float().contiguous()
                assert torch.isfinite(p).all()
                assert not (p.isnan() | p.data.isinf()).any()
            each.users.weight.detach_()
    twins.assert_alike(*map(twins.weights, both))


@pytest.mark.skipif(torch.__version__ < "2.8", reason="earlier releases may break the graph")
def test_a_whole_graph_makes_tensors_like_a_weight(model):
    @torch.compile(backend="eager", fullgraph=True)
    def loss(batch):
        weight = next(model.parameters())
        return model(*batch) + weight.new_ones(()) + torch.ones((), dtype=int).type_as(weight)

    batch = twins.batches(1)[0]
    torch.testing.assert_close(loss(batch), model(*batch) + 2)
    torch.compiler.reset()


def test_a_module_takes_no_other_weight(model):
    for weight in (nn.Parameter(torch.ones(12, 3)), model.items.weight):
        with pytest.raises(tt.FailedPreconditionError, match="from_pretrained"):
            model.users.weight = weight


@pytest.mark.parametrize("use", ["L2 penalty", "norm", "transpose", "moving average"])
def test_a_compiled_penalty_is_refused(model, use):
    @torch.compile(backend="eager")
    def loss(batch):
        return model(*batch) + USES[use](model.users.weight).sum()

    with pytest.raises(tt.FailedPreconditionError, match="local_parameters"):
        loss(twins.batches(1)[0])
    torch.compiler.reset()


def test_an_optimizer_that_goes_through_every_parameter_steps_the_local_ones(model):
    def closure(each):
        each.zero_grad()
        (loss := each(*twins.batches(1)[0])).backward()
        ttt.zero_grad(each)
        return loss

    both = model, twins.local_model()
    for each in both:
        dense = optim.LBFGS(twins.dense_parameters(each), max_iter=2, line_search_fn="strong_wolfe")
        dense.step(functools.partial(closure, each))
    twins.assert_alike(*map(twins.weights, both))


def test_a_model_with_static_rows_can_be_averaged(client):
    rows, results = torch.tensor(twins.ROWS[0]), []
    remote = ttt.RemoteEmbedding.from_pretrained(rows, client=client)
    for module in (remote, nn.Embedding.from_pretrained(rows)):
        model = nn.Sequential(module, twins.local_model().head)
        ema = optim.swa_utils.get_ema_multi_avg_fn(0.5)
        averages = [optim.swa_utils.AveragedModel(model, multi_avg_fn=it) for it in (None, ema)]
        for _ in range(2):
            model[1].weight.data += 1
            for average in averages:
                average.update_parameters(model)
        results.append([average(torch.arange(12)) for average in averages])
    torch.testing.assert_close(*results)
    with pytest.raises(tt.FailedPreconditionError, match="from_pretrained"):
        remote.weight.data.normal_()
