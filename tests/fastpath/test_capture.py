"""A captured function does what the function does, or says why it is not captured."""

import copy
import cProfile
import io
import itertools
import logging
import pickle
import random
import signal
import sys
import time
import weakref
from collections import deque
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn

from lightning_rl.fastpath import FastPath, live, rules
from lightning_rl.fastpath.native.formulas import FORMULAS
from lightning_rl.fastpath.watcher import gc_disabled
from tests.support.capturing import Marked, capture

pytestmark = pytest.mark.quick

X = torch.tensor([[1.0, -2.0], [0.5, 3.0]])


class Pair(NamedTuple):
    first: torch.Tensor
    second: object


@dataclass
class Box:
    parts: dict


class Scaled(nn.Module):
    capturable = True
    offset = 0.0

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(0.5))
        self.scale, self.options = 2.0, {"shift": 0.0}

    @torch.no_grad()
    def forward(self, x):
        return self.scale * self.layers(x) + self.options["shift"] + self.offset


def test_nested_arguments_and_results_keep_their_form_and_are_never_written_again():
    captured = capture(lambda box, pair: Pair(box.parts["a"] * pair.second, [pair.first, None]))
    first, second = (captured(Box({"a": X + i}), Pair(X, 2)) for i in range(2))
    assert torch.equal(first.first, 2 * X)
    assert torch.equal(second.first, 2 * X + 2)
    torch.testing.assert_close(second.second, [X, None])
    assert torch.equal(captured(Box({"a": X[0]}), Pair(X, 3)).first, 3 * X[0])
    assert captured.eager_reason is None


def test_recording_and_checking_leave_no_trace_on_buffers_or_random_streams():
    def history(is_captured):
        torch.manual_seed(0)
        module, own = Scaled(), torch.Generator().manual_seed(1)

        def function(x):
            return module(x + torch.randn(2, 2, generator=own) + torch.tensor([1.0, 2]).mul_(2))

        call = capture(function) if is_captured else function
        results = [call(X) for _ in range(40)]  # past the second check
        assert not is_captured or call.eager_reason is None
        return results, module.state_dict(), own.get_state(), torch.get_rng_state()

    torch.testing.assert_close(history(True), history(False), rtol=1e-3, atol=1e-3)


def test_a_live_call_runs_once_a_call_and_may_change_its_tensor():
    seen = []

    @live
    def double(x):
        seen.append(x.sum().item())
        x.mul_(2)

    def function(x):
        double(y := x + 1)
        return y + 1

    captured = capture(function)
    assert [captured(torch.tensor(float(i))).item() for i in range(20)] == list(range(3, 43, 2))
    assert (seen, captured.eager_reason) == (list(range(1, 21)), None)


CHANGES = {
    "attribute": lambda module: setattr(module, "scale", 3.0),
    "entry": lambda module: module.options.update(shift=1.0),
    "mode": lambda module: module.layers[1].train(),
    "layer": lambda module: module.layers.__setitem__(2, nn.Tanh()),
    "weight": lambda module: setattr(module.layers[0], "weight", nn.Parameter(X.clone())),
    "storage": lambda module: setattr(module.layers[0].weight, "data", X.clone()),
    "hook": lambda module: module.layers[0].register_forward_hook(lambda *call: -call[2]),
    "buffer": lambda module: setattr(module.layers[1].running_mean, "data", torch.ones(2)),
    "default": lambda module: setattr(module, "offset", 1.0),
    "class": lambda module: setattr(type(module), "offset", 1.0),
    "new class": lambda module: setattr(module.layers[2], "__class__", nn.Tanh),
    "appended": lambda module: module.layers.append(nn.Tanh()),
    "option": lambda module: setattr(module.layers[1], "eps", 1.0),
    "parametrized": lambda module: nn.utils.parametrize.register_parametrization(
        module.layers[0], "weight", nn.Softmax(1)
    ),
    "patch": lambda module: setattr(module.layers[0], "forward", lambda x: x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_recording_takes_effect_at_the_next_call(change):
    module = type("Own", (Scaled,), {})().eval()
    captured = FastPath().capture(module.forward, is_update=True)
    before = captured(X)
    CHANGES[change](module)
    torch.testing.assert_close(captured(X), module(X))
    assert not torch.allclose(before, module(X))


@dataclass(slots=True)
class Slotted:
    value: float


# For each place that code can keep a number: how to make it, read it and change it.
PLACES = {
    "global": ("n = 1", "n", "n += 1"),
    "closure": (
        "get, cell = (lambda n: (f := lambda: n, f.__closure__[0]))(1)",
        "get()",
        "cell.cell_contents += 1",
    ),
    "nested": ("d = {'a': [{'b': 1}]}", "d['a'][0]['b']", "d['a'][0].update(b=d['a'][0]['b'] + 1)"),
    "new key": ("d = {0: 0}", "len(d)", "d[len(d)] = 0"),
    "in a tuple": ("t = ([1],)", "sum(t[0])", "t[0].append(1)"),
    "set": ("s = {0}", "len(s)", "s.add(len(s))"),
    "deque": ("q = deque([1, 2, 3, 4, 5])", "q[0]", "q.rotate(-1)"),
    "other object": ("o = Space(p=Space(n=1))", "o.p.n", "o.p.n = o.p.n + 1"),
    "returned object": ("o = Space(n=1); get = lambda: o", "get().n", "get().n += 1"),
    "named by a string": ("o = Space(n=1); get = lambda k: getattr(o, k)", "get('n')", "o.n += 1"),
    "slot": ("o = Slotted(1)", "o.value", "o.value += 1"),
    "class": ("B = type('B', (), {'n': 1}); C = type('C', (B,), {})", "C().n", "B.n += 1"),
    "module": ("", "settings.n", "settings.n += 1"),
    "import": ("def get():\n from my_settings import n\n return n", "get()", "settings.n += 1"),
    "function attribute": ("f = lambda: 0; f.n = 1", "f.n", "f.n += 1"),
    "new attribute": ("f = lambda: 0", "getattr(f, 'n', 1)", "f.n = getattr(f, 'n', 1) + 1"),
    "new namespace": ("o = type('C', (), {})(); o.n = 1", "o.n", "o.__dict__ = {'n': o.n + 1}"),
    "shape": ("t = torch.ones(1)", "len(t)", "t.data = torch.ones(len(t) + 1)"),
    "learning rate": (
        "o = torch.optim.SGD([torch.ones(1)], 1)",
        "o.param_groups[0]['lr']",
        "o.param_groups[0]['lr'] += 1",
    ),
    "default": ("get = lambda n=1: n", "get()", "get.__defaults__ = (get() + 1,)"),
    "mutable default": ("get = lambda a=[0]: a", "len(get())", "get().append(0)"),
    "partial": ("a = [0]; get = partial(len, a)", "get()", "a.append(0)"),
    "array": ("a = np.ones(2)", "float(a[0])", "a[0] = a[0] + 1"),
    "array in a literal": ("a = np.ones(())", "torch.tensor(a)", "a.fill(a + 1)"),
    "patched function": ("get = lambda: 1", "get()", "get = partial(int, get() + 1)"),
    "iterator": ("i = itertools.count(1)", "next(i)", "0"),
    "generator": ("i = (n for n in range(1, 9))", "next(i)", "0"),
    "cache": ("get = cache(lambda: [0])", "len(get())", "get().append(0)"),
}
CANNOT_BE_WATCHED = ("iterator", "generator", "cache")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("changed_by", ["the caller", "the function"])
def test_python_state_is_followed_wherever_it_is_kept(place, changed_by, monkeypatch):
    make, read, change = PLACES[place]
    settings = ModuleType("my_settings")
    settings.n = 1
    monkeypatch.setitem(sys.modules, "my_settings", settings)
    names = {"np": np, "torch": torch, "itertools": itertools, "settings": settings}
    names |= {"Space": SimpleNamespace, "Slotted": Slotted, "__name__": "mine"}
    names |= {"deque": deque, "partial": partial, "cache": cache}
    exec(f"{make}\ndef change():\n global n, get\n {change}", names)
    inside = "change()" if changed_by == "the function" else ""
    exec(f"def function(x):\n y = x * {read}\n {inside}\n return y", names)
    captured = capture(names["function"])
    for expected in (1, 2, 3, 4):
        assert captured(torch.ones(())).item() == expected
        if not inside:
            names["change"]()
    assert (captured.eager_reason is None) == (not inside and place not in CANNOT_BE_WATCHED)


def test_a_value_set_again_to_the_same_number_needs_no_new_recording():
    state = SimpleNamespace(scale=0.5, parts=[0.5])
    captured = capture(lambda x: x * state.scale * state.parts[0])
    for _ in range(20):
        state.scale, state.parts[0], state.unread = float("0.5"), float("0.5"), object()
        assert torch.equal(captured(X), X / 4)
    assert captured.eager_reason is None


def test_an_equal_tensor_or_dict_put_in_place_of_another_is_followed():
    state = SimpleNamespace(scale=torch.ones(()), options={"shift": 0})
    captured = capture(lambda x: x * state.scale + state.options["shift"])
    captured(X)
    state.scale, state.options = torch.ones(()), {"shift": 0}
    captured(X)
    state.scale.fill_(2)
    state.options["shift"] = 1
    assert torch.equal(captured(X), 2 * X + 1)


@pytest.mark.parametrize(
    ("owner", "name"), [(nn.functional, "relu"), (torch, "relu"), (nn.ReLU, "forward")]
)
def test_a_patch_to_torch_is_followed(owner, name, monkeypatch):
    layer = nn.ReLU()
    captured = capture(lambda x: layer(x))
    assert torch.equal(captured(X), X.clamp(min=0))
    monkeypatch.setattr(owner, name, lambda *args, **options: -args[-1])
    assert torch.equal(captured(X), -X)


def test_a_value_that_keeps_changing_ends_in_eager_calls_and_is_named():
    module = Scaled().eval()
    captured = FastPath().capture(module.forward, is_update=True)
    for module.scale in range(12):
        torch.testing.assert_close(captured(X), module(X))
    assert "`scale` keeps changing" in captured.eager_reason


def test_shapes_that_keep_changing_end_in_eager_calls():
    captured = capture(lambda x: x.sum())
    assert [captured(torch.ones(n)).item() for n in range(20)] == list(range(20))
    assert "an argument keeps changing" in captured.eager_reason


class Counting:
    capturable = True
    calls = 0

    def in_attribute(self, x):
        self.calls += 1
        return x * self.calls

    def in_class(this, x):
        type(this).calls += 1
        return x * this.calls


class Unmarked(Counting):
    """Its parent's promise is not its own."""

    calls = 0

    def call(self, x):
        self.calls += 1
        return x * self.calls


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        (Counting().in_attribute, "changes `calls`"),
        (type("Own", (Counting,), {"calls": 0})().in_class, "changes `calls`"),
        (Unmarked().call, "Unmarked.call is not marked"),
    ],
)
def test_a_counter_counts_each_call_once_and_one_line_says_why(method, reason, caplog):
    captured = FastPath().capture(method, is_update=True)
    assert [captured(torch.ones(())).item() for _ in range(3)] == [1, 2, 3]
    assert len(caplog.records) == 1
    assert reason in caplog.text


def replace_data(x):
    y = x.clone()
    y.data = -x
    return y


HISTORY, LOG, CLOCK = {"a": deque()}, io.StringIO(), partial(time.time)
UNSEEN = {
    "values in a tensor": lambda x: x if x.sum() > 0 else -x,
    "depends on the values": lambda x: x[x > 0].sum(),
    "uses np": lambda x: x * np.float32(2),
    "uses tolist": lambda x: x * x.tolist()[0][0],
    "uses print": lambda x: print(end="") or x,
    "uses random": lambda x: x + 0 * random.random(),
    "uses logging": lambda x: logging.getLogger().debug("") or x,
    "reads `LOG`, a StringIO": lambda x: x + LOG.write(""),
    "changes `HISTORY`": lambda x: HISTORY["a"].append(1) or x,
    "uses time": lambda x: x + 0 * CLOCK(),
    "uses pathlib": lambda x: x * Path("absent").exists(),
    "a generator's manual_seed": lambda x: torch.rand(2, generator=torch.manual_seed(0)) * x,
    "a computed name": lambda x: getattr(x, f"ne{'g'}")(),
    "`grad`": lambda x: x if x.grad is None else -x,
    "`data`": replace_data,
    "<lambda> depends on the values in": lambda x: torch.tensor([x.sum(), x[0, 0]]),
    "by hand": lambda x: x.detach().requires_grad_().sum().backward() or x,
    "in place": lambda x: x.add_(1),
    "sparse": lambda x: x.to_sparse().to_dense(),
}


@pytest.mark.parametrize("reason", UNSEEN)
def test_code_that_cannot_be_recorded_runs_eagerly(reason):
    captured = capture(UNSEEN[reason])
    for x in (X, -X):
        assert torch.equal(captured(x.clone()), UNSEEN[reason](x.clone()))
    assert reason in captured.eager_reason


def test_a_real_error_reaches_the_caller_as_it_is():
    with pytest.raises(RuntimeError, match="must match the size"):
        capture(lambda x: x + torch.ones(3))(X)


def test_a_wrong_kernel_is_caught_before_its_first_result(monkeypatch, caplog):
    monkeypatch.setitem(FORMULAS, "exp", FORMULAS["expm1"])
    assert torch.equal(capture(lambda x: x.exp())(X), X.exp())
    assert "gave different results" in caplog.text


def test_a_kernel_that_is_wrong_on_later_inputs_is_caught_by_a_later_check(monkeypatch):
    monkeypatch.setitem(FORMULAS, "abs", FORMULAS["neg"])
    captured = capture(lambda x: x.abs())
    captured(-X.abs())
    assert captured.eager_reason is None
    assert torch.equal([captured(X) for _ in range(17)][-1], X.abs())
    assert "gave different results" in captured.eager_reason


def test_a_tie_broken_by_rounding_does_not_end_the_capture(monkeypatch):
    exact = FORMULAS["exp"]
    monkeypatch.setitem(FORMULAS, "exp", lambda x: exact(x) * (1 + 1e-6))
    edge = X.exp()
    captured = capture(lambda x: (x.exp() > edge).float())
    assert captured(X).all()
    assert captured.eager_reason is None


def test_a_signal_handler_and_a_profiler_are_not_mistaken_for_the_functions_code(monkeypatch):
    monkeypatch.setattr(rules, "builtin_call_problem", lambda function: None)
    received = []
    previous = signal.signal(signal.SIGTERM, lambda *_: received.append(1))
    try:
        with cProfile.Profile() as profile:
            captured = capture(lambda x: signal.raise_signal(signal.SIGTERM) or x + 1)
            for _ in range(17):  # the last is checked
                captured(X)
            copy.copy(X)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert (captured.eager_reason, received) == (None, [1, 1])
    assert any(getattr(x.code, "co_name", "") == "copy" for x in profile.getstats())


def test_releasing_frees_the_tensors_of_a_program_without_the_garbage_collector():
    fast_path, made = FastPath(), []
    note = live(lambda x: made.append(weakref.ref(x.untyped_storage())))
    with gc_disabled():
        fast_path.capture(Marked(lambda x: note(x + 1)).call, True).on_arrays(X)(X.numpy())
        assert made[0]() is not None
        fast_path.release()
        assert made[0]() is None


def test_a_copy_runs_on_its_own_weights():
    module = Scaled().eval()
    module.captured = FastPath().capture(module.forward, is_update=True)
    module.captured(X)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        twin.layers[0].weight.data.zero_()
        assert torch.equal(twin.captured(X), twin(X))
