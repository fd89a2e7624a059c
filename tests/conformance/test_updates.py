"""Every algorithm's update under hooks, in mixed precision and compiled, and never waiting."""

from dataclasses import replace
from functools import partial, update_wrapper

import pytest
import pytorch_lightning as pl
import torch
from torch.overrides import TorchFunctionMode

from lightning_rl import InputError, RunError
from lightning_rl.algorithms import A2C
from tests.support.cases import every_algorithm, every_case
from tests.support.envs import Drift
from tests.support.processes import on_two_ranks
from tests.support.runs import differing, learned, train, train_on
from tests.support.stock_runs import eager_run, stock_run

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class CountSteps(pl.Callback):
    backwards = steps = 0

    def on_after_backward(self, trainer, algorithm):
        self.backwards += 1

    def on_before_optimizer_step(self, trainer, algorithm, optimizer):
        self.steps += 1


class HostReads(TorchFunctionMode):
    """Notes each call that on a GPU would wait for its queue to empty."""

    NAMES = ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__")

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        if name in self.NAMES or (
            name == "__getitem__" and getattr(args[1], "dtype", None) is torch.bool
        ):
            self.found.add(name)
        return function(*args, **(kwargs or {}))


class WatchUpdates(CountSteps):
    """Watches all but the first update, in which optimisers make their state."""

    def on_train_start(self, trainer, algorithm):
        update, self.reads, self.watched = algorithm.update, HostReads(), 0
        is_cuda = algorithm.device.type == "cuda"

        def watched(batch):
            if not self.steps:
                return update(batch)
            self.watched += 1
            try:
                if is_cuda:
                    torch.cuda.set_sync_debug_mode("error")
                with self.reads:
                    return update(batch)
            finally:
                if is_cuda:
                    torch.cuda.set_sync_debug_mode("default")

        algorithm.update = watched


@every_algorithm(offline=True)
def test_a_step_is_counted_alike_whether_or_not_hooks_watch_it(case):
    hooks = CountSteps()
    unwatched, watched = stock_run(case), train(case.on(Drift), callbacks=[hooks])
    assert (unwatched.result.fast_path, watched.result.fast_path) == (
        "native",
        "eager: CountSteps.on_after_backward takes part in each gradient step",
    )
    assert hooks.backwards == hooks.steps == watched.algorithm.global_step > 0
    assert unwatched.algorithm.global_step == hooks.steps


class ByHand(A2C):
    """Steps with `backward`, after `gradient_step` has had the first rollouts."""

    def backward_by_hand(self, loss):
        loss.backward()

    def step(self, loss):
        if self.env_steps < 200:
            return super().step(loss)
        optimizer = self.trainer.optimizers[0]
        optimizer.zero_grad()
        self.backward_by_hand(loss)
        return optimizer.step()


class ThroughLightning(ByHand):
    def backward_by_hand(self, loss):
        self.manual_backward(loss)


@pytest.mark.parametrize("fast_path", [True, False])
def test_two_ranks_that_step_by_hand_agree_or_are_stopped(fast_path):
    config = {"env": "CartPole-v1", "total_steps": 240, "fast_path": fast_path}
    config["trainer"] = {"devices": 2}

    def one_rank():
        weights = train(config, algorithm={"class_path": ThroughLightning}).weights
        with pytest.raises(RunError, match=r"differs between the ranks.*self\.gradient_step"):
            train(config, algorithm={"class_path": ByHand})
        return weights

    assert differing(*on_two_ranks(one_rank)) == []


@every_algorithm(offline=True)
@pytest.mark.parametrize("device", DEVICES)
def test_an_update_never_waits_for_the_device(case, device):
    watcher = WatchUpdates()
    train(case.on(Drift), callbacks=[watcher], trainer={"accelerator": device})
    assert watcher.watched
    assert watcher.reads.found == set()


class WatchSteps(pl.Callback):
    """Watches each env step and all of `training_step`, late in a run and between reports."""

    def on_train_epoch_start(self, trainer, algorithm):
        self.reads, self.watched = HostReads(), set()
        algorithm.interface = replace(algorithm.interface, is_on_gpu=True)

        def watched(function, *arguments):
            if algorithm.progress < 0.75 or algorithm.steps.is_report_due:
                return function(*arguments)
            self.watched.add(function.__name__)
            set_mode = torch.cuda.set_sync_debug_mode if algorithm.on_gpu else str
            try:
                set_mode("error")
                with self.reads:
                    return function(*arguments)
            finally:
                set_mode("default")

        update = algorithm.training_step
        algorithm.training_step = update_wrapper(partial(watched, update), update)
        algorithm.collector._step = partial(watched, algorithm.collector._step)


def fits_a_torch_env(case):
    """With static shapes, and with no wrapper that is for single envs."""
    has_wrappers = case.objectives or "wrappers" in case.config.get("env", {})
    return case.is_capturable and not has_wrappers and "federated" not in case.id


@every_case(fits_a_torch_env)
@pytest.mark.gpu
def test_neither_a_step_nor_an_update_on_a_torch_env_waits_for_the_gpu(case):
    assert_never_waits(case, "cuda")


@every_algorithm(lambda case: case.id in ("ppo", "pqn"))  # replay on the host works in NumPy
def test_neither_a_step_nor_an_update_on_a_torch_env_reads_a_tensor(case):
    assert_never_waits(case, "cpu")


def assert_never_waits(case, device):
    task = "TorchPendulum" if case.actions[0] == "box" else "TorchCartPole"
    config, watcher = case.on(f"lightning_rl/{task}-v0"), WatchSteps()
    config["env"]["max_episode_steps"], config["total_steps"] = 7, 2 * case.short_steps
    train(config, fast_path=False, callbacks=[watcher], trainer={"accelerator": device})
    assert watcher.watched == {"_step", "training_step"}
    assert watcher.reads.found == set()


def test_the_check_for_waiting_sees_the_one_that_max_kl_needs():
    config = {"algorithm": {"name": "ppo", "max_kl": 1.0}, "env": {"id": "CartPole-v1"}}
    train(config, total_steps=2048, network={"hidden": [4]}, callbacks=[watcher := WatchUpdates()])
    assert watcher.reads.found == {"__bool__"}


@every_case(offline=True)
@pytest.mark.parametrize("device", DEVICES)
def test_mixed_precision_trains_weights_that_stay_in_full_precision(case, device):
    run = train(case.on(Drift), trainer={"accelerator": device, "precision": "bf16-mixed"})
    assert differing(run.weights, run.initial)
    assert {x.dtype for x in learned(run.weights).values() if x.is_floating_point()} == {
        torch.float32
    }
    assert all(x.isfinite().all() for x in run.weights.values())


def test_mixed_precision_leaves_evaluation_in_full_precision():
    dtypes = {True: set(), False: set()}

    class Watch(pl.Callback):
        def on_train_start(self, trainer, algorithm):
            algorithm.policy.actor.layers[0].register_forward_hook(
                lambda layer, inputs, output: dtypes[layer.training].add(output.dtype)
            )

    config = {"algorithm": {"name": "a2c"}, "env": {"id": "CartPole-v1"}, "total_steps": 64}
    train(config, eval={"episodes": 1}, trainer={"precision": "bf16-mixed"}, callbacks=[Watch()])
    assert torch.bfloat16 in dtypes[True]
    assert dtypes[False] == {torch.float32}


@pytest.fixture
def traced(monkeypatch):
    """Each graph that is compiled. No code is generated, for speed."""
    graphs, compile = [], torch.compile

    def backend(graph, *inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda f: compile(f, backend=backend, fullgraph=True))
    monkeypatch.setattr("torch._inductor.compile", backend)
    return graphs


@every_algorithm(offline=True)
def test_a_compiled_update_is_made_once_and_trains_and_reports_alike(case, traced):
    eager = eager_run(case)
    compiled = train(case.on(Drift), algorithm={"compile": True})
    assert compiled.result.fast_path == "inductor"
    # The others have an update with diagnostics, or with TD3's actor, and one without.
    assert len(traced) == (1 if case.id in ("a2c", "iql", "pqn", "sac") else 2)
    torch.testing.assert_close(compiled.weights, eager.weights)
    assert compiled.reports[-1][1].keys() == eager.reports[-1][1].keys()
    for name, value in eager.reports[-1][1].items():
        if not name.startswith("time/"):
            assert compiled.reports[-1][1][name] == pytest.approx(value, rel=1e-3, abs=1e-6)


def test_losses_of_one_name_are_compiled_apart_and_a_closure_is_refused(traced):
    class Scaled:
        def __init__(self, scale):
            self.scale = torch.tensor(scale)

        def loss(self, x):
            return self.scale * x

    algorithm, x = A2C("CartPole-v1", compile=True), torch.tensor(1.0)
    assert [algorithm.compiled(Scaled(scale).loss)(x) for scale in (2.0, 3.0)] == [2, 3]
    with pytest.raises(TypeError, match="takes a method"):
        algorithm.compiled(lambda: x)


def test_generated_kernels_train_two_ranks_as_torch_does_while_the_clip_shrinks():
    settings = {"name": "ppo", "rollout_steps": 8, "batch_size": 16, "clip_schedule": "linear"}
    config = {"algorithm": settings, "env": {"id": "CartPole-v1"}, "network": {"hidden": []}}
    eager, _ = train_on(2, config, total_steps=256)
    first, second = train_on(2, config, total_steps=256, algorithm={"compile": True})
    assert first.result.fast_path == "inductor"
    assert differing(first.weights, second.weights) == []
    torch.testing.assert_close(first.weights, eager.weights)


def test_what_cannot_be_compiled_is_refused_at_the_start(monkeypatch):
    config = {"algorithm": {"name": "ppo", "compile": True}, "env": {"id": "CartPole-v1"}}
    with pytest.raises(InputError, match=r"algorithm\.compile cannot be used with a recurrent"):
        train(config, network={"kind": "lstm"})
    with pytest.raises(InputError, match=r"algorithm\.compile cannot be used with .*noisy"):
        train(config, algorithm={"name": "dqn", "variant": "noisy"})
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(InputError, match=r"needs a C\+\+ compiler, and 'no-such-compiler'"):
        train(config)
