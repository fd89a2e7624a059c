"""What a Lightning user does by habit works, or is refused by name."""

import copy
import pickle
from collections import Counter

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import LearningRateMonitor
from torch import nn
from torch.optim import lr_scheduler

from lightning_rl import InputError
from lightning_rl.algorithms import A2C, DQN, PICO, PPO, SAC, Federation
from tests.algorithms.test_pico import TINY
from tests.support.cases import across, every_algorithm, every_case, every_family
from tests.support.envs import Drift
from tests.support.processes import on_two_ranks
from tests.support.runs import RAW_UNITS, differing, retrained, snapshot, train
from tests.support.stock_runs import EVALUATED, stock_run

every_learner = every_case(lambda case: not case.is_variant or case.id == "dqn-double-federated")
learners_and_offline = every_case(
    lambda case: case in every_learner.args[1] or case.id == "iql", offline=True
)
ESSENTIAL_HOOKS = (
    *("configure_callbacks", "setup", "teardown", "on_fit_start", "validation_step"),
    *("on_train_start", "on_train_batch_start", "on_train_batch_end", "on_train_end"),
    *("on_save_checkpoint", "on_load_checkpoint"),
)
CONSTANT = {"lr_schedule": "constant"}


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return pl.Trainer(accelerator="cpu", enable_model_summary=False, **quiet | options)


def learners(run):
    server = getattr(run.algorithm, "server", None)
    return [client.learner for client in server.clients] if server else [run.algorithm]


def rates(run):
    return [x.optimization.optimizers[0].param_groups[0]["lr"] for x in learners(run)]


def with_optimizer(algorithm, make):
    def configure_optimizers(self):
        return make([p for p in self.parameters() if p.requires_grad])

    return type("Mine", (algorithm,), {"configure_optimizers": configure_optimizers})


@learners_and_offline
def test_a_users_optimiser_keeps_its_rate_on_the_fast_path(case):
    frozen, moving = (
        train(
            case.with_class(
                with_optimizer(case.algorithm, lambda x, lr=lr: torch.optim.AdamW(x, lr)), Drift
            ),
            algorithm=CONSTANT,
        )
        for lr in (0.0, 0.0123)
    )
    assert moving.result.fast_path == "native"
    assert set(rates(moving)) == {0.0123}
    trained = {name for name, p in frozen.algorithm.named_parameters() if p.requires_grad}
    assert not trained & set(differing(frozen.weights, frozen.initial))
    assert trained <= set(differing(moving.weights, moving.initial))


def halving(interval):
    def make(weights):
        optimizer = torch.optim.SGD(weights, 0.01, momentum=0.5)
        scheduler = {"scheduler": lr_scheduler.StepLR(optimizer, 4, 0.5), "interval": interval}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    return make


@across("interval", ["step", "epoch"], among=learners_and_offline)
def test_a_scheduler_is_stepped_and_resumed_and_outranks_the_setting(case, interval, caplog):
    steps = Counter()

    class Counting(with_optimizer(case.algorithm, halving(interval))):
        def on_before_optimizer_step(self, optimizer):
            steps[id(self), self.env_steps] += 1

    config = case.with_class(Counting, Drift)
    whole = train(config)
    own = [count for (learner, _), count in steps.items() if learner == id(learners(whole)[0])]
    assert rates(whole)[0] == 0.01 * 0.5 ** ((sum(own) if interval == "step" else len(own)) // 4)
    assert "algorithm.lr_schedule does not apply" in caplog.text
    stopped = train(config, stop_at=case.short_steps // 2).result.last_checkpoint
    resumed = train(resume=stopped, algorithm={"class_path": Counting})
    assert differing(resumed.weights, whole.weights) == []


def test_a_scheduler_that_the_user_steps_is_not_stepped_twice():
    class Manual(with_optimizer(A2C, halving("epoch"))):
        def training_step(self, rollout, batch_idx):
            super().training_step(rollout)
            self.lr_schedulers().step()

    trainer().fit(model := Manual("CartPole-v1", 400, eval={"episodes": 0}))
    assert model.lr_schedulers().last_epoch == 10


def plateau(weights):
    optimizer = torch.optim.SGD(weights, 0.1)
    return [optimizer], [lr_scheduler.ReduceLROnPlateau(optimizer)]


@pytest.mark.parametrize(
    ("make", "name"), [(torch.optim.LBFGS, "LBFGS"), (plateau, "ReduceLROnPlateau")]
)
def test_what_could_not_be_stepped_is_refused_by_name(make, name):
    with pytest.raises(InputError, match=name):
        trainer().fit(with_optimizer(PPO, make)("CartPole-v1"))


def test_automatic_optimisation_is_refused_and_a_returned_loss_draws_a_warning(caplog):
    class Returning(A2C):
        def training_step(self, rollout):
            return self.loss(self.estimate(rollout))

    trainer().fit(model := Returning("CartPole-v1", 80, eval={"episodes": 0}))
    assert caplog.text.count("nothing is learned from what training_step returns") == 1
    model.automatic_optimization = True
    with pytest.raises(InputError, match="automatic_optimization"):
        trainer().fit(model)


STEP_HOOKS = [
    *("on_before_zero_grad", "optimizer_zero_grad", "on_before_backward", "backward"),
    *("on_after_backward", "configure_gradient_clipping", "optimizer_step"),
    "on_before_optimizer_step",
]


@learners_and_offline
def test_every_hook_of_a_gradient_step_is_called_in_order(case):
    calls = []

    def noting(name):
        def hook(self, *arguments):
            calls.append(name)
            return getattr(case.algorithm, name)(self, *arguments)

        return hook

    train(
        case.with_class(type("Mine", (case.algorithm,), {x: noting(x) for x in STEP_HOOKS}), Drift)
    )
    assert len(calls) > 8 * len(STEP_HOOKS) - 1
    assert calls == STEP_HOOKS * (len(calls) // len(STEP_HOOKS))


def zero_gradients(optimizer, *_):
    optimizer.zero_grad(set_to_none=False)


def trainable(model):
    return [p for p in model.parameters() if p.requires_grad]


FREEZERS = {
    "callback": lambda model: None,
    "gradient": lambda model: [p.register_hook(torch.zeros_like) for p in trainable(model)],
    "accumulated": lambda model: [
        p.register_post_accumulate_grad_hook(lambda p: p.grad.zero_() is None or None)
        for p in trainable(model)
    ],
    "optimiser": lambda model: model.trainer.optimizers[0].register_step_pre_hook(zero_gradients),
}


@across("kind", list(FREEZERS), among=learners_and_offline)
def test_a_hook_that_clears_the_gradients_stops_all_learning(case, kind):
    hooks = {"on_train_start": lambda trainer, model: FREEZERS[kind](model)}
    if kind == "callback":
        hooks = {"on_before_optimizer_step": lambda _, model, optimizer: zero_gradients(optimizer)}
    run = train(case.on(Drift), callbacks=[pl.callbacks.LambdaCallback(**hooks)])
    trained = {name for name, p in run.algorithm.named_parameters() if p.requires_grad}
    assert run.algorithm.global_step
    assert not trained & set(differing(run.weights, run.initial))


@every_family(among=every_learner)
def test_module_hooks_added_in_mid_run_see_acting_and_learning(case):
    seen = Counter()

    def add_hooks(trainer, model, *_):
        if model.env_steps >= case.short_steps // 2 and not seen:
            seen["added"] = 1
            part = getattr(model.policy, "q", None) or model.policy.actor
            part.register_forward_hook(lambda *_: seen.update([torch.is_grad_enabled()]))
            last = [x for x in part.modules() if isinstance(x, nn.Linear)][-1]
            last.register_full_backward_hook(lambda *_: seen.update(["backward"]))

    train(case.on(Drift), callbacks=[pl.callbacks.LambdaCallback(on_train_batch_start=add_hooks)])
    assert min(seen[True], seen[False], seen["backward"]) > 1


def with_auxiliary(algorithm):
    class WithAuxiliary(algorithm):
        capturable = True

        def build(self):
            super().build()
            self.auxiliary = nn.Linear(2, 1)

        def gradient_step(self, loss, *args, **kwargs):
            guess = self.auxiliary(loss.detach().expand(2))  # which differs between ranks
            super().gradient_step(loss + (guess - 1).square().sum(), *args, **kwargs)

    return WithAuxiliary


@every_family("update", "training_step", among=learners_and_offline)
def test_a_module_added_in_build_is_trained_synchronised_and_saved(case):
    def one_rank():
        run = train(case.with_class(with_auxiliary(case.algorithm), Drift), trainer={"devices": 2})
        return run.result, run.initial, run.weights

    (result, initial, first), (_, _, second) = on_two_ranks(one_rank)
    assert result.fast_path == "native"
    assert {"auxiliary.weight", "auxiliary.bias"} <= set(differing(first, initial))
    assert differing(first, second) == []
    assert differing(torch.load(result.last_checkpoint)["state_dict"], first) == []


def test_an_added_module_with_an_optimiser_of_its_own_is_left_to_it():
    class Mine(with_auxiliary(A2C)):
        def configure_optimizers(self):
            return [
                *super().configure_optimizers(),
                torch.optim.SGD(self.auxiliary.parameters(), 0),
            ]

    before = snapshot(model := Mine("CartPole-v1", 80, eval={"episodes": 0}))
    trainer().fit(model)
    assert {name.split(".")[0] for name in retrained(snapshot(model), before)} == {"policy"}


def as_first_release(run):
    checkpoint = torch.load(run.result.last_checkpoint)
    del checkpoint["lightning_rl"]["config"]["fast_path"]
    checkpoint["lightning_rl"] |= {"format_version": 1, "evaluations": []}
    torch.save(checkpoint, run.result.last_checkpoint)
    return run.result.last_checkpoint


@pytest.mark.parametrize("was_in_both", [False, True])
def test_an_added_module_resumes_from_the_optimisers_of_the_first_release(was_in_both):
    """It left such a module out of A2C's optimiser, and put it in SAC's beside the user's own."""

    class Now(with_auxiliary(A2C)):
        def own(self):
            return [torch.optim.SGD(self.auxiliary.parameters(), 0.1)] if was_in_both else []

        def configure_optimizers(self):
            return [*super().configure_optimizers(), *self.own()]

    class Then(Now):
        def configure_optimizers(self):
            weights = (self if was_in_both else self.policy).parameters()
            return [torch.optim.Adam(weights, fused=True), *self.own()]

    stopped = train(
        RAW_UNITS, algorithm={"class_path": Then}, env="CartPole-v1", total_steps=160, stop_at=40
    )
    resumed = train(resume=as_first_release(stopped), algorithm={"class_path": Now})
    assert "auxiliary.bias" in differing(resumed.weights, stopped.weights)


@every_family(*ESSENTIAL_HOOKS, among=learners_and_offline)
def test_overriding_every_hook_without_super_changes_nothing(case):
    calls = Counter()
    hooks = {x: lambda self, *args, name=x, **_: calls.update([name]) for x in ESSENTIAL_HOOKS}
    Careless = type("Careless", (type("Mixin", (), hooks), case.algorithm), {})
    stock = stock_run(case, EVALUATED)
    stopped = train(case.with_class(Careless, Drift), EVALUATED, stop_at=case.short_steps // 2)
    resumed = train(resume=stopped.result.last_checkpoint, algorithm={"class_path": Careless})
    unused = {"validation_step"} if "federated" in case.id else set()  # it has no work to do
    assert calls.keys() == set(ESSENTIAL_HOOKS) - unused
    assert resumed.result.env_steps == stock.result.env_steps
    assert resumed.result.eval_return_mean == stock.result.eval_return_mean
    assert differing(resumed.weights, stock.weights) == []


def assert_loads_and_validates(algorithm, run):
    model = algorithm.load_from_checkpoint(run.result.last_checkpoint)
    assert isinstance(getattr(model, "global_model", model), algorithm)
    assert (model.settings, model.network) == (run.algorithm.settings, run.algorithm.network)
    assert differing(snapshot(model), run.weights) == []
    (scores,) = trainer().validate(model, verbose=False)
    assert np.isfinite(scores["eval/return_mean"])
    return model, scores


@learners_and_offline
def test_load_from_checkpoint_gives_a_model_to_validate_and_to_train_on(case):
    run = train(case.on(Drift), network={"normalize_observations": True}, eval={"episodes": 2})
    model, scores = assert_loads_and_validates(case.algorithm, run)
    if "federated" not in case.id:  # whose clients each play episodes of their own
        assert scores["eval/return_mean"] == pytest.approx(run.result.eval_return_mean)
    trainer().fit(model)
    assert model.policy.normalizer.count > run.algorithm.policy.normalizer.count
    assert model.env_steps == run.result.env_steps


def test_pico_loads_and_validates():
    assert_loads_and_validates(PICO, train(TINY, eval={"episodes": 2}))


def test_loading_takes_changes_and_refuses_another_algorithms_checkpoint(monkeypatch):
    monkeypatch.setenv("TASK", "CartPole-v1")
    run = train(algorithm={"name": "ppo"}, env={"id": "${oc.env:TASK}"}, total_steps=8)
    model = PPO.load_from_checkpoint(run.result.last_checkpoint, lr=0.5)
    assert (model.settings.lr, model.env.id) == (0.5, "CartPole-v1")
    with pytest.raises(InputError, match="does not make a SAC"):
        SAC.load_from_checkpoint(run.result.last_checkpoint)
    with pytest.raises(InputError, match=r"eval\.episodes is 0"):
        trainer().validate(model)


def test_a_step_taken_by_hand_is_never_replayed():
    class ByHand(A2C):
        capturable = True

        def step(self, loss):
            optimizer = self.optimizers()
            optimizer.zero_grad()
            self.manual_backward(loss)
            optimizer.step()

    config = {"algorithm": {"class_path": ByHand}, "env": "CartPole-v1", "total_steps": 400}
    run = train(config)
    assert "ByHand.step uses Lightning's optimizers" in run.result.fast_path
    torch.testing.assert_close(run.weights, train(config, fast_path=False).weights)


def test_an_added_module_that_a_users_optimiser_leaves_out_is_named(caplog):
    class Forgetful(with_auxiliary(A2C)):
        def configure_optimizers(self):
            return torch.optim.Adam(self.policy.parameters())

    trainer().fit(Forgetful("CartPole-v1", 40, eval={"episodes": 0}))
    assert "auxiliary.weight is in no optimiser" in caplog.text


def test_clients_get_a_subclasss_own_arguments_and_changes_to_the_global_model():
    class Mine(DQN):
        def __init__(self, *args, prize=0, **kwargs):
            super().__init__(*args, **kwargs)
            self.prize = prize

        def on_train_batch_end(self, *_):
            self.policy.q.readout.requires_grad_(False)
            self.optimizers().param_groups[0]["lr"] = 0.5

    model = Federation(
        Mine, "CartPole-v1", 128, prize=3, federation={"clients": 2}, eval={"episodes": 0}
    )
    trainer().fit(model)
    for learner in (client.learner for client in model.server.clients):
        assert (learner.prize, learner.optimizer.param_groups[0]["lr"]) == (3, 0.5)
        assert not learner.policy.q.readout.weight.requires_grad


def test_global_step_goes_on_after_a_resume():
    stopped = train(algorithm={"name": "a2c"}, env="CartPole-v1", total_steps=400, stop_at=120)
    assert train(resume=stopped.result.last_checkpoint).algorithm.global_step == 10


def test_a_federation_can_be_pickled_and_copied():
    model = Federation(DQN, "CartPole-v1", federation={"clients": 2})
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert type(twin) is type(model)
        assert differing(snapshot(twin), snapshot(model)) == []


@every_family(among=every_learner)
def test_what_is_logged_lands_on_environment_steps(case):
    class Logging(case.algorithm):
        capturable = True

        def gradient_step(self, loss, *args, **kwargs):
            self.log("mine/one", loss.detach() * 0 + 1)
            super().gradient_step(loss, *args, **kwargs)

        def on_train_batch_end(self, *arguments):
            super().on_train_batch_end(*arguments)
            self.log_dict({"mine/last": float(self.env_steps)}, reduce_fx="max")

        def on_validation_epoch_end(self):
            self.log("mine/validated", float(self.env_steps))

    sections = {"tracking": {"log_every_steps": 64}, "eval": {"episodes": 1, "every_steps": 128}}
    run = train(case.with_class(Logging, Drift), sections, callbacks=[LearningRateMonitor("step")])
    assert run.result.fast_path == "native"
    assert run.logged("mine/one") == [(step, 1) for step in (64, 128, 192, 256)]
    clients = len(learners(run))  # each counts its own steps
    assert run.logged("mine/last") == [(step, step / clients) for step in (64, 128, 192, 256)]
    assert run.logged("mine/validated") == [(128, 128), (256, 256)]
    assert {step for step, _ in run.logged("lr-Adam") + run.logged("lr-Adam/pg1")} >= {64, 128, 192}


class Regularised(nn.Module):
    """Notes the mode of each call: without a gradient it is acting, or computing a target."""

    modes = Counter()  # noqa: RUF012

    def __init__(self, inputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))

    def forward(self, x):
        self.modes[len(x), self.training] += 1
        return self.layers(x)


@every_learner
def test_dropout_and_batch_norm_are_off_while_acting_and_on_while_learning(case):
    Regularised.modes.clear()
    run = train(case.on(Drift), network={"class_path": Regularised})
    assert Regularised.modes[4, False] > 0 == Regularised.modes[4, True]  # four envs
    assert any(size > 4 and training for size, training in Regularised.modes)
    assert run.algorithm.policy.training


TRUE_PRECISIONS = [
    *((case, "bf16-true", torch.bfloat16) for case in every_case(offline=True).args[1]),
    *((case, "64-true", torch.float64) for case in every_algorithm(offline=True).args[1]),
]


@pytest.mark.parametrize(
    ("case", "precision", "dtype"), TRUE_PRECISIONS, ids=lambda x: getattr(x, "id", str(x))
)
def test_a_true_precision_trains_resumes_and_loads(case, precision, dtype):
    config = case.on(Drift, offset=1000.0) | {"trainer": {"precision": precision}}
    sections = {"network": {"normalize_observations": True}, "eval": {"episodes": 1}}
    stopped = train(config, sections, stop_at=case.short_steps // 2)
    run = train(resume=stopped.result.last_checkpoint)
    assert run.result.fast_path == "native" or not case.is_capturable
    assert {p.dtype for p in run.algorithm.parameters()} == {dtype}
    assert differing(run.weights, stopped.weights)
    assert all(x.isfinite().all() for x in run.weights.values())
    normalizer = run.agent.policy.normalizer  # 16 bits would round these observations to fours
    assert normalizer.mean == pytest.approx(1000, abs=5)
    assert (normalizer.mean % 4).all()


@pytest.mark.parametrize("precision", ["64-true", "bf16-true"])
def test_pico_trains_in_a_true_precision(precision):
    run = train(TINY, trainer={"precision": precision}, eval={"episodes": 1})
    assert all(x.isfinite().all() for x in run.weights.values())
    assert differing(run.weights, {k: x.to(run.weights[k].dtype) for k, x in run.initial.items()})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [3, 4, 12]),
        ({"max_norm": 20}, [3, 4, 12]),
        ({"max_norm": 6.5}, [1.5, 2, 6]),
        ({"max_values": [3.5]}, [3, 3.5, 3.5]),
    ],
)
def test_gradients_are_clipped_together(options, expected):
    class Linear(A2C):
        def build(self):
            super().build()
            self.first, self.second = nn.Parameter(torch.zeros(1, 2)), nn.Parameter(torch.zeros(1))

        def training_step(self, rollout):
            loss = self.first[0] @ torch.tensor([3.0, 4]) + 12 * self.second[0]
            self.gradient_step(loss, **options)

    trainer().fit(model := Linear("CartPole-v1", 1, eval={"episodes": 0}, optimizer="sgd", lr=1))
    assert [*-model.first[0], *-model.second] == expected
    assert model.latest["norm/gradient"] == 13 or "max_values" in options


def test_a_weight_that_only_one_rank_uses_stays_equal_on_both():
    class Uneven(with_auxiliary(A2C)):
        has_partial_losses, capturable = True, False

        def gradient_step(self, *args, **kwargs):
            (super() if self.global_rank else super(Uneven.__mro__[1], self)).gradient_step(
                *args, **kwargs
            )

    def one_rank():
        config = {"algorithm": {"class_path": Uneven}, "env": "CartPole-v1", "total_steps": 80}
        run = train(config, trainer={"devices": 2})
        return run.initial, run.weights

    (initial, first), (_, second) = on_two_ranks(one_rank)
    assert "auxiliary.bias" in differing(first, initial)
    assert differing(first, second) == []
