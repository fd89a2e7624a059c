"""A native step is the optimiser's own step, whatever is done to the optimiser meanwhile."""

import copy
from functools import partial, wraps

import pytest
import torch
from torch.optim import SGD, Adam, AdamW, RMSprop
from torch.optim.lr_scheduler import OneCycleLR

from lightning_rl import RunError
from lightning_rl.fastpath.native.optimizers import OptimizerStep

pytestmark = pytest.mark.quick

STEPS = 8


def train(make, is_native, change=None, dtype=torch.float32):
    """The weights and the state after some steps, and how many of the steps torch took."""
    torch.manual_seed(0)
    weights = [torch.randn(shape, dtype=dtype) for shape in ((37,), (3, 9), (), (2,), (0,))]
    weights = [x.t().requires_grad_() for x in weights]
    gradients = [*(torch.zeros_like(x) for x in weights[:3]), None, torch.zeros(0, dtype=dtype)]
    optimizer = make([{"params": weights[:1]}, {"params": weights[1:], "lr": 0.03}], lr=0.1)
    calls = []

    def by_torch():
        calls.append(1)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimizer.step()

    step = OptimizerStep(optimizer, gradients, by_torch) if is_native else by_torch
    for number in range(STEPS):
        for gradient in gradients[:3]:
            gradient.normal_()
        step()
        assert weights[0].grad is gradients[0]
        if change and number == 3:
            change(optimizer)
    return (weights, optimizer.state_dict()["state"]), len(calls)


@pytest.mark.parametrize(
    ("kind", "options", "by_torch"),
    [
        (Adam, {}, 1),
        (Adam, {"betas": (0.0, 0.9), "eps": 0.1, "weight_decay": 0.1, "fused": True}, 1),
        (AdamW, {"weight_decay": 0.3}, 1),
        (RMSprop, {"foreach": True}, 1),
        (RMSprop, {"alpha": 0.9, "eps": 0.1, "weight_decay": 0.1}, 1),
        (SGD, {"weight_decay": 0.1}, 0),
        (SGD, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}, 1),
        (SGD, {"momentum": 0.5, "nesterov": True}, 1),
        (Adam, {"amsgrad": True}, STEPS),
        (SGD, {"maximize": True}, STEPS),
        (RMSprop, {"momentum": 0.5}, STEPS),
        (RMSprop, {"centered": True}, STEPS),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_weights_and_state_agree_with_torchs(kind, options, by_torch, dtype):
    ours, calls = train(partial(kind, **options), True, dtype=dtype)
    torch.testing.assert_close(ours, train(partial(kind, **options), False, dtype=dtype)[0])
    assert calls == by_torch


def first(optimizer):
    return optimizer.param_groups[0]["params"][0]


def moment(optimizer):
    return optimizer.state[first(optimizer)]["exp_avg"]


def halve(optimizer, *_):
    first(optimizer).data.mul_(0.5)


def patch_step(optimizer):
    step = optimizer.step
    optimizer.step = wraps(step)(lambda: halve(optimizer) or step())


# Each with how many steps torch takes.
CHANGES = {
    "settings": (lambda x: x.param_groups[1].update(lr=torch.tensor(0.5), betas=(0.5, 0.6)), 1),
    "scheduler": (lambda x: OneCycleLR(x, 1.0, total_steps=9), 1),
    "loaded": (lambda x: x.load_state_dict(copy.deepcopy(x.state_dict())), 1),
    "state replaced": (lambda x: x.state[first(x)].update(exp_avg=torch.ones(37)), 1),
    "state's data": (lambda x: setattr(moment(x), "data", torch.ones(37)), 1),
    "state resized": (lambda x: moment(x).resize_(2**20).resize_(37), 1),
    "weight's data": (lambda x: setattr(first(x), "data", torch.ones(37)), 1),
    "weight shared": (lambda x: first(x).share_memory_(), 1),
    "state cleared": (lambda x: x.state.clear(), 2),
    "option": (lambda x: x.param_groups[0].update(maximize=True), 5),
    "hook": (lambda x: x.register_step_post_hook(halve), 5),
    "patch": (patch_step, 5),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_the_optimiser_takes_effect_at_the_next_step(name):
    change, by_torch = CHANGES[name]
    ours, calls = train(Adam, True, change)
    torch.testing.assert_close(ours, train(Adam, False, change)[0])
    assert calls == by_torch


def test_state_whose_storage_is_freed_is_an_error():
    with pytest.raises(RunError, match="storage was freed"):
        train(Adam, True, lambda x: moment(x).untyped_storage().resize_(0))


def test_state_of_the_wrong_size_is_an_error():
    with pytest.raises(RunError, match="shape of its optimiser's state"):
        train(partial(Adam, fused=True), True, lambda x: setattr(moment(x), "data", torch.ones(3)))
