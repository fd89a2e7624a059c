"""The algorithm's own callbacks, under a Trainer that the user made."""

import dataclasses
import re
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import A2C, DQN, Algorithm, Federation
from lightning_rl.algorithms.registry import class_names, find_algorithm
from tests.support.runs import differing, snapshot, train

pytestmark = pytest.mark.quick

SMALL = {"network": {"hidden": [4]}, "eval": {"episodes": 1}}


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return pl.Trainer(accelerator="cpu", enable_model_summary=False, **quiet | options)


def test_the_hooks_are_called_in_the_order_of_the_manuals_diagram():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    diagram = page.partition("Algorithm(...)")[2].partition("```")[0]
    names = [x for x in re.findall(r"^[ ┌►│]+(\w+)", diagram, re.M) if hasattr(Algorithm, x)]
    calls = []

    def noting(name):
        def hook(self, *args, **kwargs):
            calls.append(name)
            return getattr(A2C, name)(self, *args, **kwargs)

        return hook

    hooks = {name: noting(name) for name in names}
    hooks["training_step"] = lambda self, batch: noting("training_step")(self, batch)
    hooks["adapt_env"] = staticmethod(noting("adapt_env"))  # the env is passed on as `self` is
    noted = type("Noted", (A2C,), hooks)
    first = train(SMALL, algorithm={"class_path": noted}, env="CartPole-v1", total_steps=40)
    calls.clear()
    trainer().fit(noted("CartPole-v1", 80, **SMALL), ckpt_path=first.result.last_checkpoint)
    assert list(dict.fromkeys(calls)) == names[:-2]  # this Trainer writes no checkpoint
    calls.clear()
    train(resume=first.result.last_checkpoint, algorithm={"class_path": noted}, total_steps=80)
    assert calls[-3:] == names[-3:] == ["evaluate", "is_better", "save_state"]


def state_of(trainer):
    parts = trainer.fit_loop.epoch_loop, trainer._logger_connector, trainer.profiler
    names = "check_val_every_n_epoch", "log_every_n_steps", "limit_val_batches"
    settings = [getattr(trainer, name) for name in names]
    return [*map(type, parts), *settings, "convert_input" in vars(trainer.precision_plugin)]


class Regression(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Failing(A2C):
    def training_step(self, rollout):
        raise ZeroDivisionError


def test_the_trainer_is_left_as_it_was_and_can_go_on_to_another_module():
    own = trainer(precision="bf16-true", max_epochs=2, log_every_n_steps=7)
    before = state_of(own)
    own.fit(A2C("CartPole-v1", 80, **SMALL))
    assert state_of(own) == before
    own.fit(other := Regression(), torch.utils.data.DataLoader(torch.ones(1, 1)))
    own.save_checkpoint("other.ckpt")
    assert "lightning_rl" not in torch.load("other.ckpt")
    assert other.layer.weight.grad is not None


def test_the_trainer_is_left_as_it_was_after_an_error():
    own = trainer(log_every_n_steps=7)
    before = state_of(own)
    with pytest.raises(ZeroDivisionError):
        own.fit(Failing("CartPole-v1", 80, **SMALL))
    assert state_of(own) == before
    assert [type(x).__name__ for x in own.callbacks] == ["RunState"]


class OwnCheckpointHooks(A2C):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["mine"] = 1


@pytest.mark.parametrize(
    ("algorithm", "weights_only"), [(A2C, False), (A2C, True), (OwnCheckpointHooks, False)]
)
def test_a_checkpoint_saved_after_fit_holds_the_agent(algorithm, weights_only):
    own, model = trainer(), algorithm("CartPole-v1", 80, **SMALL)
    own.fit(model)
    own.save_checkpoint("saved.ckpt", weights_only=weights_only)
    assert differing(snapshot(lightning_rl.load("saved.ckpt").policy), snapshot(model.policy)) == []


def test_a_capturable_update_sees_env_steps_change():
    class Annealed(A2C):
        capturable = True

        def loss(self, batch):
            return super().loss(batch) * (1 - self.env_steps / 800)

    config = {"algorithm": {"class_path": Annealed, "optimizer": "sgd"}, "env": "CartPole-v1"}
    fast, eager = (train(config, total_steps=800, fast_path=x) for x in (True, False))
    torch.testing.assert_close(fast.weights, eager.weights)


@pytest.mark.parametrize("name", class_names().values())
def test_no_class_is_rewritten_at_run_time(name):
    ours = [x for x in find_algorithm(name).__mro__ if x.__module__.startswith("lightning_rl")]
    assert not {"__new__", "__setattr__", "__init_subclass__"} & {x for c in ours for x in vars(c)}


def test_a_federation_holds_learners_of_the_users_class():
    class Mine(DQN):
        pass

    model = Federation(Mine, "CartPole-v1", 64, federation={"clients": 3}, **SMALL)
    trainer().fit(model)
    assert [type(client.learner) for client in model.server.clients] == [Mine] * 3
    assert model.policy is model.global_model.policy


def test_what_a_federation_would_ignore_is_refused_by_name():
    class Scored(DQN):
        def evaluate(self):
            return {"return_mean": 0}

    with pytest.raises(InputError, match=r"Federation\(DQN, env, federation="):
        DQN("CartPole-v1", federation={"clients": 2})
    with pytest.raises(InputError, match=r"Scored\.evaluate"):
        Federation(Scored, "CartPole-v1")


@pytest.mark.parametrize("moves_batches", [False, True])
def test_our_trainer_calls_the_same_hooks_as_lightnings_own(moves_batches):
    calls = []

    def noting(label):
        def hook(*args, **kwargs):
            module = next(x for x in args if isinstance(x, Algorithm))
            calls.append((label, module.env_steps, module.global_step, module._current_fx_name))

        return hook

    names = ["on_train_batch_start", "on_train_batch_end", "on_validation_end", "on_train_end"]
    hooks = {name: noting(f"module.{name}") for name in names}
    if moves_batches:
        hooks["on_after_batch_transfer"] = lambda self, batch, _: noting("moved")(self) or batch
    noted = type("Noted", (A2C,), hooks)
    callback = pl.callbacks.LambdaCallback(**{name: noting(name) for name in names})
    sections = SMALL | {"eval": {"episodes": 1, "every_steps": 80}}
    own = trainer(callbacks=[callback], num_sanity_val_steps=0)
    own.fit(noted("CartPole-v1", 160, **sections))
    expected, calls[:] = calls.copy(), []
    config = {"algorithm": {"class_path": noted}, "env": "CartPole-v1", "total_steps": 160}
    train(config, sections, callbacks=[callback])
    assert calls == expected
    assert len(calls) > 4 * 4


def federation(learner=DQN, steps=256):
    return Federation(
        learner, "CartPole-v1", steps, federation={"clients": 2}, learning_starts=32, **SMALL
    )


def test_weights_that_are_loaded_into_a_federation_after_fit_stay():
    own, model = trainer(), federation()
    initial = snapshot(model)
    own.fit(model)
    assert differing(snapshot(model.target), snapshot(model.policy)) == []
    model.load_state_dict(initial)
    own.validate(model, verbose=False)
    assert differing(snapshot(model), initial) == []


class Clamped(DQN):
    rollouts = 0

    def on_train_batch_end(self, *_):
        self.rollouts += 1
        self.trainer.should_stop = self.rollouts == 3
        for weight in self.policy.parameters():
            weight.data.clamp_(-0.01, 0.01)

    def save_state(self, checkpoint):
        checkpoint["lightning_rl"]["rollouts"] = self.rollouts

    def load_state(self, checkpoint):
        super().load_state(checkpoint)
        self.rollouts = checkpoint["lightning_rl"]["rollouts"]


def test_a_learners_batch_hook_and_saved_state_work_on_each_client():
    own, model = trainer(), federation(Clamped)
    own.fit(model)
    assert model.env_steps == 3 * 64
    assert max(weight.abs().max() for weight in model.policy.parameters()) <= 0.01
    own.save_checkpoint("stopped.ckpt")
    trainer().fit(model := federation(Clamped), ckpt_path="stopped.ckpt")
    assert [client.learner.rollouts for client in model.server.clients] == [4, 4]
    assert type(Federation.load_from_checkpoint("stopped.ckpt").global_model) is DQN


def test_a_second_fit_is_a_new_run_that_acts_with_the_weights():
    model = DQN("CartPole-v1", 64, learning_starts=32, epsilon_start=0.5, **SMALL)
    trainer().fit(model)
    first, epsilons = snapshot(model), []
    note = pl.callbacks.LambdaCallback(
        on_train_batch_start=lambda *_: epsilons.append(model.policy.epsilon)
    )
    trainer(callbacks=[note]).fit(model)
    assert (model.env_steps, epsilons[0]) == (64, 0.5)
    assert differing(snapshot(model), first)


def test_settings_that_are_replaced_before_fit_are_the_ones_that_train():
    model = DQN("CartPole-v1", 32, **SMALL)
    model.settings = dataclasses.replace(model.settings, lr=0.25)
    trainer().fit(model)
    assert model.optimization.lr == 0.25
