"""Ordinary torch loops, which must give on remote modules what they give on torch's own."""

import copy
import functools
import pickle
import uuid

import pytest

import tensortable as tt

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")
twins = pytest.importorskip("tests.client.frameworks.twins")
nn, optim = torch.nn, torch.optim


@pytest.fixture
def model(client):
    return twins.remote_model(client)


@pytest.fixture
def compare(model):
    """Runs loop(model, rows, dense) on both twins, and compares its results and their weights."""

    def run(loop, dense=lambda parameters: optim.SGD(parameters, 0.1)):
        both = model, twins.local_model()
        seen = [
            loop(it, twins.rows_optimizer(it), dense(twins.dense_parameters(it))) for it in both
        ]
        torch.testing.assert_close(*seen)
        twins.assert_alike(*map(twins.weights, both))

    return run


def train(model, rows, dense, between=lambda model: None):
    seen = []
    for batch in twins.batches():
        model(*batch).backward()
        seen.append(between(model))
        dense.step()
        rows.step()
        model.zero_grad()
    return seen


def test_each_resource_has_a_group_that_starts_at_its_present_learning_rate(model):
    model.users.resource.configure(optimizer=tt.Sgd(0.5))
    groups = ttt.RemoteOptimizer(model).param_groups
    assert [(group["lr"], len(group["params"])) for group in groups] == [(0.5, 1), (0.05, 2)]


@pytest.mark.parametrize(
    "dense",
    [
        functools.partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, foreach=True),
        functools.partial(optim.SGD, lr=0.1, weight_decay=0.1),
        functools.partial(optim.AdamW, lr=0.01, fused=True),
        functools.partial(optim.Adam, lr=0.01, weight_decay=0.1, foreach=True),
        functools.partial(optim.Adagrad, lr=0.1),
    ],
)
def test_a_local_optimizer_of_all_the_parameters_leaves_the_rows_alone(compare, dense):
    compare(train, dense)


def test_schedulers_and_accumulation_with_clipping(compare):
    def loop(model, rows, dense):
        schedule = optim.lr_scheduler.StepLR(rows, 1, 0.5)
        for number, batch in enumerate(twins.batches(), 1):
            model(*batch).backward()
            if number % 2 == 0:
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
                for each in (rows, dense, schedule):
                    each.step()
                model.zero_grad()

    compare(loop)


def test_a_gradient_stays_until_it_is_zeroed(compare):
    def loop(model, rows, dense):
        for batch in twins.batches(40):
            (model(*batch) / 40).backward()
        rows.step()
        rows.step()

    compare(loop)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("through", ["model", "optimizers"])
def test_zero_grad_skips_a_bad_batch(compare, through, set_to_none):
    def loop(model, rows, dense):
        (model(*twins.batches(1)[0]) * torch.nan).backward()
        for each in [model] if through == "model" else [dense, rows]:
            each.zero_grad(set_to_none)
        train(model, rows, dense)

    compare(loop, lambda parameters: optim.SGD(parameters, 0.1, foreach=True))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: nn.Sequential(model.users).requires_grad_(False),
        lambda model: [setattr(it, "requires_grad", False) for it in model.users.parameters()],
        lambda model: model.requires_grad_(False).requires_grad_(),
        lambda model: model.eval(),
    ],
    ids=["parent", "parameters", "thawed", "eval"],
)
def test_only_requires_grad_decides_what_learns(compare, change):
    compare(lambda model, *optimizers: change(model) and train(model, *optimizers))


def by_hand(parameters):
    for parameter in parameters:
        if parameter.grad is not None:
            assert torch.isfinite(parameter.grad).all()
            parameter.grad.data.mul_(2)
            parameter.grad /= 3
            parameter.grad = parameter.grad * 0.5


@pytest.mark.parametrize(
    "clip",
    [
        functools.partial(nn.utils.clip_grad_norm_, max_norm=0.3),
        functools.partial(nn.utils.clip_grad_norm_, max_norm=0.3, foreach=True),
        functools.partial(nn.utils.clip_grad_norm_, max_norm=0.3, norm_type=1),
        functools.partial(nn.utils.clip_grad_norm_, max_norm=0.1, norm_type="inf"),
        functools.partial(nn.utils.clip_grad_value_, clip_value=0.02),
        functools.partial(nn.utils.clip_grad_value_, clip_value=0.02, foreach=True),
        by_hand,
    ],
)
def test_clipping_covers_the_rows(compare, clip):
    compare(functools.partial(train, between=lambda model: clip(model.parameters())))


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_that_starts_late_unscales_once_and_skips_an_overflow(compare, clips, fused):
    def loop(model, rows, dense):
        train(model, rows, dense)
        scaler, scales = torch.amp.GradScaler("cpu", growth_interval=2), []
        for number, batch in enumerate(twins.batches()):
            scaler.scale(model(*batch) * (1e38 if number == 2 else 1)).backward()
            if clips:
                scaler.unscale_(dense)
                scaler.unscale_(rows)
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(dense)
            scaler.step(rows)
            scaler.update()
            model.zero_grad()
            scales.append(scaler.get_scale())
        return scales

    compare(loop, lambda parameters: optim.SGD(parameters, 0.1, fused=fused))


def test_a_local_optimizer_s_closure_can_clip_the_rows(compare):
    def loop(model, rows, dense):
        def closure(batch):
            model.zero_grad()
            model(*batch).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.3)

        for batch in twins.batches():
            dense.step(functools.partial(closure, batch))
            rows.step()

    compare(loop)


@pytest.mark.parametrize(
    "pick",
    [
        lambda grad: grad[0].zero_(),
        lambda grad: grad.data.__setitem__(torch.tensor([1]), 0),
        lambda grad: grad[:2, :],
        lambda grad: grad.index_fill_(0, torch.tensor([1]), 0),
    ],
)
def test_a_gradient_s_rows_cannot_be_picked_by_number(model, pick):
    model(*twins.batches(1)[0]).backward()
    with pytest.raises(tt.FailedPreconditionError, match=r"'users'.*not its key"):
        pick(model.users.weight.grad)


def test_a_gradient_s_columns_and_elements_can_be_picked(compare):
    def mask(model):
        grad = next(model.users.parameters()).grad
        grad[:, 0] = 0
        grad[grad > 0] = 0

    compare(functools.partial(train, between=mask))


def test_autograd_grad_of_the_rows_is_refused(model):
    with pytest.raises(tt.FailedPreconditionError, match="local_parameters"):
        torch.autograd.grad(model(*twins.batches(1)[0]), list(model.parameters()))
    torch.autograd.grad(model(*twins.batches(1)[0]), list(ttt.local_parameters(model)))


def test_a_hook_sees_the_gradient_of_each_pass_and_may_change_it_in_place(model):
    both, norms = (model, twins.local_model()), []
    for each in both:
        kept = []
        each.users.weight.register_hook(lambda grad: norms.append(grad.norm().item()))
        each.users.weight.register_hook(lambda grad: grad.clamp_(-0.05, 0.05))
        each.users.weight.register_hook(kept.append)
        for batch in twins.batches(2):
            each(*batch).backward()
        nn.utils.clip_grad_norm_(each.parameters(), 3)
        twins.rows_optimizer(each).step()
    assert norms[:2] == pytest.approx(norms[2:])
    twins.assert_alike(*map(twins.weights, both))


@pytest.mark.parametrize("hook", [lambda grad: grad.clamp(-1, 1), lambda grad: grad[0].zero_()])
def test_a_hook_cannot_replace_a_gradient_or_pick_its_rows(model, hook):
    model.users.weight.register_hook(hook)
    with pytest.raises(tt.FailedPreconditionError, match="'users'"):
        model(*twins.batches(1)[0]).backward()


def test_stepping_only_the_local_optimizer_is_refused(model):
    dense = optim.SGD(model.parameters(), 0.1)
    model(*twins.batches(1)[0]).backward()
    dense.step()
    with pytest.raises(tt.FailedPreconditionError, match=r"'users'.*RemoteOptimizer"):
        dense.zero_grad()


def test_the_rows_may_skip_a_step_or_take_fewer(model):
    every, local = (optim.SGD(it, 0.1) for it in (model.parameters(), ttt.local_parameters(model)))
    model(*twins.batches(1)[0]).backward()
    every.step()
    ttt.zero_grad(model)
    every.zero_grad()
    model(*twins.batches(1)[0]).backward()
    local.step()
    local.zero_grad()
    ttt.step(model)
    assert model.users.resource.info().steps == 1


def test_a_resource_without_an_optimizer_must_be_frozen(model):
    model.users.resource.configure(optimizer=None)
    with pytest.raises(tt.FailedPreconditionError, match=r"'users'.*no optimizer"):
        ttt.RemoteOptimizer(model)
    model.users.requires_grad_(False)
    assert len(ttt.RemoteOptimizer(model).param_groups) == 1


@pytest.mark.parametrize("resumed", ["state_dict", "local state_dict", "pickle"])
def test_one_optimizer_steps_schedules_and_resumes_both_kinds(model, resumed):
    def joined():
        dense = optim.Adam(model.parameters(), 0.01)
        return ttt.RemoteOptimizer(model, local=dense), dense

    def loop(model, *optimizers):
        for batch in twins.batches(3):
            model(*batch).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
                for group in optimizer.param_groups:
                    group["lr"] /= 2

    local = twins.local_model()
    theirs = twins.rows_optimizer(local), optim.Adam(local.head.parameters(), 0.01)
    loop(local, *theirs)
    first, _ = joined()
    loop(model, first)
    second, dense = joined()
    if resumed == "pickle":
        model, second = pickle.loads(pickle.dumps((model, first)))
    else:
        second.load_state_dict(first.state_dict())
    if resumed == "local state_dict":
        # It is of a model with no placeholders.
        dense.load_state_dict(copy.deepcopy(theirs[1].state_dict()))
    loop(model, second)
    loop(local, *theirs)
    twins.assert_alike(twins.weights(model), twins.weights(local))


@pytest.mark.filterwarnings("ignore")
def test_lightning_accumulates_clips_schedules_and_resumes(model, tmp_path):
    lightning = pytest.importorskip("lightning")

    class Task(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(*batch)

        def on_save_checkpoint(self, checkpoint):
            checkpoint["rows"] = str(tmp_path / f"{self.run_id}-step-{self.global_step}")
            ttt.save(self, checkpoint["rows"])

        def setup(self, stage):
            self.is_fitting, self.run_id = stage == "fit", uuid.uuid4().hex

        def on_load_checkpoint(self, checkpoint):
            if self.is_fitting:
                ttt.load(self, checkpoint["rows"])

        def configure_optimizers(self):
            if self.model is model:
                optimizer = ttt.RemoteOptimizer(self, local=optim.SGD(self.parameters(), 0.2))
            else:
                optimizer = twins.rows_optimizer(self.model)
                optimizer.add_param_group({"params": self.model.head.parameters(), "lr": 0.2})
            return [optimizer], [optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    def fit(each, epochs, resumed=None):
        trainer = lightning.Trainer(
            max_epochs=epochs,
            accumulate_grad_batches=2,
            gradient_clip_val=0.5,
            accelerator="cpu",
            default_root_dir=tmp_path,
            enable_checkpointing=False,
            logger=False,
            enable_progress_bar=False,
        )
        loader = torch.utils.data.DataLoader(twins.batches(), batch_size=None)
        trainer.fit(Task(each), loader, ckpt_path=resumed)
        return trainer

    fit(model, 1).save_checkpoint(tmp_path / "first.ckpt")
    fit(model, 1)
    fit(model, 2, tmp_path / "first.ckpt")
    fit(local := twins.local_model(), 2)
    twins.assert_alike(twins.weights(model), twins.weights(local))
