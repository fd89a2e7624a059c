"""Adam, for networks so small that torch's bookkeeping costs more than the step."""

from typing import Any

import torch


class Adam(torch.optim.Adam):
    """Torch's fused Adam, with the same state and results, less its checks and sorting by device.

    All parameters must have one device and dtype.
    """

    def __init__(self, params: Any, lr: float = 1e-3, **options: Any) -> None:
        super().__init__(params, lr, **options, fused=True)

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        groups = [[p for p in group["params"] if p.grad is not None] for group in self.param_groups]
        states = [[self.state[p] for p in weights] for weights in groups]
        is_plain = not any(group["amsgrad"] or group["weight_decay"] for group in self.param_groups)
        if not (is_plain and all(own and all(own) for own in states)):  # as on the first step
            super().step()
            return loss
        with torch.no_grad():
            for group, weights, own in zip(self.param_groups, groups, states, strict=True):
                steps = [state["step"] for state in own]
                torch._foreach_add_(steps, 1)
                torch._fused_adam_(
                    weights,
                    [p.grad for p in weights],
                    [state["exp_avg"] for state in own],
                    [state["exp_avg_sq"] for state in own],
                    [],
                    steps,
                    lr=group["lr"],
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    weight_decay=0.0,
                    eps=group["eps"],
                    amsgrad=False,
                    maximize=group["maximize"],
                )
        return loss

    step.hooked = True  # type: ignore[attr-defined]  # or torch wraps it for its profiler
