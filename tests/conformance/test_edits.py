"""The code that is read is the code that runs: on the fast path too, every edit takes effect."""

import importlib
import inspect
import itertools
import shutil
import sys
import textwrap
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import pytest
import pytorch_lightning as pl
import torch
from torch import nn

import lightning_rl
from lightning_rl.algorithms import A2C, DQN, IQL, PICO, PPO, PQN, LexicographicDQN
from lightning_rl.algorithms.dqn.variants import Plain
from lightning_rl.core.off_policy.critics import QActorCritic
from lightning_rl.functional import losses, returns
from lightning_rl.mapf.network import PicoNetwork
from lightning_rl.nn.continuous import Critics
from lightning_rl.nn.q_network import QNetwork
from lightning_rl.nn.spiking.neurons import LIF
from lightning_rl.nn.stack import Stack
from tests.algorithms.test_pico import TINY
from tests.support.cases import across, every_algorithm, every_case, every_family
from tests.support.envs import Drift
from tests.support.processes import Child, on_two_ranks
from tests.support.runs import differing, train
from tests.support.stock_runs import eager_run, stock_run

TARGET = (returns.td_target, "addcmul(reward,", "addcmul(-reward,")
# For each family: the function, and the text in it to replace, for its loss and its forward pass.
SOURCES = {
    PPO: [
        (losses.clipped_surrogate_loss, "return -", "return "),
        (Stack.forward, "layer(x)", "-layer(x)"),
    ],
    A2C: [
        (losses.policy_gradient_loss, "return -", "return "),
        (Stack.forward, "layer(x)", "-layer(x)"),
    ],
    LexicographicDQN: [
        (LexicographicDQN.train_minibatch, "= losses.mean()", "= -losses.mean()"),
        (QNetwork.features, "self.encoder(x)", "self.encoder(-x)"),
    ],
    DQN: [
        (Plain.loss, "return ", "return -"),
        (QNetwork.features, "self.encoder(x)", "self.encoder(-x)"),
    ],
    PQN: [
        (losses.value_loss, "return ", "return -"),
        (QNetwork.features, "self.encoder(x)", "self.encoder(-x)"),
    ],
    IQL: [
        (losses.expectile_loss, "return ", "return -"),
        (Critics.forward, "self.encoder(x)", "self.encoder(-x)"),
    ],
    QActorCritic: [
        (QActorCritic.critic_loss, "error.square()", "-error.square()"),
        (Critics.forward, "self.encoder(x)", "self.encoder(-x)"),
    ],
    PICO: [
        (PICO.imitation_loss, "return imitation", "return -imitation"),
        (PicoNetwork.forward, "self.convolutions(images)", "self.convolutions(-images)"),
    ],
}
PARTS = ["loss", "forward", "target"]
SHORT_A2C = {
    "algorithm": {"name": "a2c", "lr": 0.01},
    "env": "CartPole-v1",
    "network": {"hidden": [8]},
    "total_steps": 400,
}


def source_edit(algorithm, part):
    edits = next(edits for family, edits in SOURCES.items() if issubclass(algorithm, family))
    return [*edits, TARGET][PARTS.index(part)]


def edit(monkeypatch, function, old, new):
    """Give `function` the code that it would have if its file had been edited."""
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    made = {}
    exec(
        compile(source.replace(old, new), inspect.getfile(function), "exec"),
        function.__globals__,
        made,
    )
    monkeypatch.setattr(function, "__code__", made[function.__name__].__code__)


def distance(first, second):
    return max((first.weights[x].double() - second.weights[x]).abs().max() for x in first.weights)


@pytest.mark.quick
@every_algorithm(offline=True)
@pytest.mark.parametrize("part", PARTS)
def test_an_edit_to_the_source_is_captured_and_changes_the_weights(case, part, monkeypatch):
    stock = stock_run(case)
    edit(monkeypatch, *source_edit(case.algorithm, part))
    edited = train(case.on(Drift))
    assert edited.result.fast_path == "native"
    assert distance(edited, stock) > 1e-2
    assert distance(edited, train(case.on(Drift), fast_path=False)) < 1e-3


@pytest.mark.parametrize("part", PARTS)
def test_an_edit_to_picos_source_changes_the_weights(part, monkeypatch):
    stock = train(TINY)
    edit(monkeypatch, *source_edit(PICO, part))
    assert distance(train(TINY), stock) > 1e-3


def test_an_edit_to_a_spiking_neuron_is_not_lost_in_its_fused_kernel(monkeypatch, caplog):
    config = {"algorithm": {"name": "a2c"}, "env": "CartPole-v1", "network": {"kind": "spiking"}}
    stock = train(config, total_steps=200)
    assert "fused" not in caplog.text
    edit(monkeypatch, LIF._smooth_step, "return excess /", "return -excess /")
    assert distance(train(config, total_steps=200), stock) > 1e-3
    assert "LIF.forward differs from the fused kernel" in caplog.text


def overriding(algorithm, part, **attributes):
    """A subclass that negates one part, and counts its calls unless it has opted in."""
    is_q = issubclass(algorithm, DQN | PQN)
    is_on_policy = issubclass(algorithm, PPO | A2C)
    name = {
        "loss": "errors" if issubclass(algorithm, DQN) else "loss",
        "target": "targets" if is_q else "estimate" if is_on_policy else "critic_loss",
        "forward": "build",
    }[part]

    class Negated(nn.Module):
        capturable = attributes.get("capturable", False)

        def forward(self, x):
            return -x

    def override(self, *arguments):
        if name == "critic_loss":
            arguments = *arguments[:-1], -arguments[-1]
        result = getattr(algorithm, name)(self, *arguments)
        if name == "build":
            policy = self.policy
            (
                policy.q.body if is_q else policy.critic.layers if is_on_policy else policy.actor
            ).append(Negated())
        elif name == "estimate":
            return result._replace(target=-result.target)
        elif name != "critic_loss":
            return (-result[0], *result[1:]) if isinstance(result, tuple) else -result
        return result

    return type("Mine", (algorithm,), {name: override, **attributes})


@across("part", PARTS)
def test_an_override_changes_the_weights_and_is_captured_only_if_it_opts_in(case, part):
    plain, opted_in = (
        case.with_class(overriding(case.algorithm, part, capturable=x), Drift)
        for x in (False, True)
    )
    eager = train(plain, fast_path=False)
    is_outside_the_update = part == "target" and issubclass(case.algorithm, PPO | A2C | PQN)
    for config, is_captured in ((plain, is_outside_the_update), (opted_in, True)):
        run = train(config)
        assert run.result.fast_path.startswith("native" if is_captured else "eager")
        assert distance(run, stock_run(case)) > 1e-2
        assert distance(run, eager) < 1e-3


@pytest.mark.quick
@every_case(offline=True)
def test_captured_and_eager_runs_agree_in_weights_and_metrics(case):
    captured, eager = stock_run(case), eager_run(case)
    assert captured.result.fast_path.startswith("eager: ") != case.is_capturable
    assert captured.result.fast_path == "native" or not case.is_capturable
    assert eager.result.fast_path == "eager: fast_path is false"
    torch.testing.assert_close(captured.weights, eager.weights, rtol=1e-3, atol=1e-4)
    for (_, ours), (_, theirs) in zip(captured.reports, eager.reports, strict=True):
        timeless = [{k: v for k, v in x.items() if "time/" not in k} for x in (ours, theirs)]
        assert timeless[0] == pytest.approx(timeless[1], rel=1e-2, abs=1e-4)


@every_algorithm(offline=True)
def test_two_ranks_are_captured_and_agree_with_ddp(case):
    def one_rank():
        config = case.on(Drift) | {"trainer": {"devices": 2}}
        captured, eager = (train(config, fast_path=x) for x in (True, False))
        torch.testing.assert_close(captured.weights, eager.weights, rtol=1e-3, atol=1e-4)
        return captured.result.fast_path

    assert on_two_ranks(one_rank) == ["native"] * 2


@every_family("train_minibatch", among=every_algorithm(offline=True))
def test_a_counter_in_a_users_loss_counts_every_call_and_one_line_names_it(case, caplog):
    name = "errors" if issubclass(case.algorithm, DQN) else "loss"

    def counting_loss(self, *arguments):
        self.calls += 1
        return getattr(case.algorithm, name)(self, *arguments)

    run = train(
        case.with_class(type("Mine", (case.algorithm,), {name: counting_loss, "calls": 0}), Drift)
    )
    assert run.algorithm.calls == run.algorithm.global_step > 0
    (line,) = (x.getMessage() for x in caplog.records if "eagerly" in x.getMessage())
    assert "counting_loss" in line
    assert "counting_loss" in run.result.fast_path


@pytest.mark.parametrize(
    ("switch", "reason"),
    [("self.progress < 0.1", "keeps changing"), ("self.global_step < 2", "global_step")],
)
def test_a_schedule_written_into_the_source_is_followed(switch, reason, monkeypatch):
    config = {"algorithm": {"name": "a2c"}, "env": "CartPole-v1", "total_steps": 800}
    edit(
        monkeypatch,
        A2C.loss,
        "batch.mean(value_loss(",
        f"({switch}) * batch.mean(value_loss(",
    )
    run = train(config)
    assert reason in run.result.fast_path
    assert distance(run, train(config, fast_path=False)) < 1e-4


STATES = {
    "nested dict": (
        lambda: {"loss": {"calls": 0}},
        "(STATE['loss'].update(calls=STATE['loss']['calls'] + 1) or STATE['loss']['calls'])",
    ),
    "iterator": (itertools.count, "next(STATE)"),
}


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("function", [losses.policy_gradient_loss, Stack.forward])
def test_python_state_written_into_the_source_moves_on(state, function, monkeypatch):
    make, count = STATES[state]
    edit(monkeypatch, function, "return ", f"return ({count} % 3 - 0.5) * ")
    runs = []
    for fast_path in (True, False):
        monkeypatch.setitem(function.__globals__, "STATE", make())
        runs.append(train(SHORT_A2C, fast_path=fast_path))
    assert "`STATE`" in runs[0].result.fast_path
    assert distance(*runs) < 1e-4


class Midway(pl.Callback):
    def __init__(self, change):
        self.change = change

    def on_train_batch_end(self, trainer, algorithm, outputs, batch, index):
        if index == 3:
            self.change(algorithm)


def stop_training_last_weight(optimizer):
    del optimizer.state[optimizer.param_groups[0]["params"].pop()]


MID_RUN = {
    "actor": lambda a, patch: a.policy.actor.layers.__setitem__(1, nn.Softplus()),
    "critic": lambda a, patch: a.policy.critic.layers.append(nn.Sigmoid()),
    "frozen": lambda a, patch: a.policy.critic.requires_grad_(False),
    "optimiser": lambda a, patch: stop_training_last_weight(a.trainer.optimizers[0]),
    "gamma": lambda a, patch: setattr(a, "settings", replace(a.settings, gamma=0.1)),
    "code": lambda a, patch: edit(patch, losses.policy_gradient_loss, "return -", "return "),
    "torch": lambda a, patch: patch.setattr(torch, "tanh", torch.sigmoid),
}


@pytest.mark.parametrize("change", MID_RUN)
def test_a_change_in_mid_run_reaches_acting_estimates_and_updates_at_once(change, monkeypatch):
    runs = []
    for fast_path in (True, False):
        with monkeypatch.context() as patch:
            callback = Midway(partial(MID_RUN[change], patch=patch))
            runs.append(train(SHORT_A2C, fast_path=fast_path, callbacks=[callback]))
    assert runs[0].result.fast_path == "native"
    assert distance(*runs) < 1e-4
    assert distance(runs[0], train(SHORT_A2C)) > 1e-3


def test_acting_follows_a_value_that_the_env_changes_within_a_rollout(monkeypatch):
    state = {"scale": 1.0}

    class Switching(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            state["scale"] = 1.0 if self.steps % 64 < 8 else -1e4
            return super().step(action)

    monkeypatch.setitem(Stack.forward.__globals__, "STATE", state)
    edit(monkeypatch, Stack.forward, "return x,", "return x * STATE['scale'],")
    config = {
        "algorithm": {"name": "a2c", "rollout_steps": 64},
        "env": {"id": lambda: Switching(gymnasium.make("CartPole-v1")), "num_envs": 1},
        "total_steps": 64,
    }
    captured, eager = (train(config, fast_path=x) for x in (True, False))
    assert captured.result.fast_path == "native"
    assert torch.equal(captured.rollouts[0].action, eager.rollouts[0].action)


@pytest.mark.parametrize("kind", ["tensor", "module"])
def test_the_line_on_running_eagerly_names_a_hook(kind, caplog):
    def negate(*arguments):
        return -arguments[-1]

    def register(algorithm):
        layer = algorithm.policy.critic.layers[0]
        (layer.weight.register_hook if kind == "tensor" else layer.register_forward_hook)(negate)

    runs = [train(SHORT_A2C, fast_path=x, callbacks=[Midway(register)]) for x in (True, False)]
    assert f"runs eagerly: the hook {negate.__qualname__} is not marked capturable" in caplog.text
    assert distance(*runs) < 1e-4


def test_a_loop_that_is_too_long_to_record_runs_eagerly_without_a_warning(monkeypatch, caplog):
    monkeypatch.setattr("lightning_rl.fastpath.tape._MOST_OPERATIONS", 250)
    run = train(SHORT_A2C, network={"kind": "gru"})
    assert "eagerly" not in caplog.text
    assert run.result.fast_path == "eager: it has too many operations to record"


def test_rollout_extras_reach_each_minibatch_beside_their_own_steps():
    class Auxiliary(PPO):
        def extras(self, rollout):
            return {"doubled": 2 * rollout.observation}

        def collect(self):
            rollout = super().collect()
            rollout.extras["action"] = rollout.action
            return rollout

        def loss(self, batch, clip):
            sizes.append(batch.weight.numel())
            assert torch.equal(batch.extras["doubled"], 2 * batch.observation)
            assert torch.equal(batch.extras["action"], batch.action)
            return super().loss(batch, clip)

    settings = {"class_path": Auxiliary, "rollout_steps": 4, "batch_size": 12, "epochs": 1}
    for kind, expected in (("mlp", [11, 11, 10]), ("gru", [12, 12, 8])):
        sizes = []
        train(algorithm=settings, env="CartPole-v1", network={"kind": kind}, total_steps=32)
        assert sizes == expected


def test_with_the_fast_path_deleted_training_is_the_eager_one():
    ignored = shutil.ignore_patterns("fastpath", "*.ckpt")
    shutil.copytree(Path(lightning_rl.__file__).parent, "copy/lightning_rl", ignore=ignored)
    arguments = ["algorithm.name=ppo", "env.id=CartPole-v1", "total_steps=1024", "eval.episodes=0"]
    options = ["tracking.enabled=false", "checkpoint.dir=saved", "trainer.accelerator=cpu"]

    def fit_with_the_copy():
        for name in [name for name in sys.modules if name.startswith("lightning_rl")]:
            del sys.modules[name]
        sys.path.insert(0, str(Path.cwd() / "copy"))
        return importlib.import_module("lightning_rl").fit(None, arguments + options).fast_path

    assert "no fast path is installed" in Child(fit_with_the_copy).result()
    eager = train(algorithm={"name": "ppo"}, env="CartPole-v1", total_steps=1024, fast_path=False)
    assert differing(torch.load("saved/last.ckpt")["state_dict"], eager.weights) == []
