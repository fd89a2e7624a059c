"""Time the fused layer, and A2C built on it, against step-by-step snnTorch. All in CPU time.

python scripts/benchmarks/spiking_speed.py
"""

import argparse
import statistics
import time
from collections.abc import Callable

import gymnasium as gym
import snntorch
import torch
from snntorch import surrogate
from torch import nn

import lightning_rl
from lightning_rl.nn.spiking.config import SpikingConfig
from lightning_rl.nn.spiking.neurons import LIF

BETA, WIDTH, ROLLOUT_STEPS = 0.95, 128, 16
TWO_LAYERS = {
    "kind": "spiking",
    "hidden": [WIDTH, WIDTH],
    "shared": True,
    "spiking": {"beta": BETA, "reset": "subtract"},
}


def leaky(reset: str = "subtract") -> snntorch.Leaky:
    spike_grad = surrogate.fast_sigmoid()
    return snntorch.Leaky(BETA, spike_grad=spike_grad, learn_beta=True, reset_mechanism=reset)


def median_seconds(contenders: list[Callable[[], object]], rounds: int) -> list[float]:
    """They take turns, so that all meet the same load, after one round of warming up."""
    times = []
    for contender in contenders * (rounds + 1):
        start = time.process_time()
        contender()
        times.append(time.process_time() - start)
    count = len(contenders)
    return [statistics.median(times[count + index :: count]) for index in range(count)]


def compare_layers(reset: str, rounds: int) -> None:
    current = (0.3 * torch.randn(200, 16, WIDTH) + 0.1).requires_grad_()
    d_spikes, never = torch.randn_like(current), torch.zeros(200, 16, dtype=torch.bool)
    ours, theirs = LIF(WIDTH, SpikingConfig(beta=BETA, reset=reset)), leaky(reset)

    def fused() -> None:
        spikes = ours.unroll(current, torch.zeros(16, WIDTH), never)
        torch.autograd.grad(spikes, (current, ours.beta_logit), d_spikes)

    def stepped() -> None:
        membrane, spikes = torch.zeros(16, WIDTH), []
        for x in current.unbind():  # indexing instead would make the backward pass quadratic
            spike, membrane = theirs(x, membrane)
            spikes.append(spike)
        torch.autograd.grad(torch.stack(spikes), (current, theirs.beta), d_spikes)

    fast, slow = median_seconds([fused, stepped], rounds)
    print(
        f"200 x 16 x {WIDTH}, reset {reset}: fused {1e3 * fast:.2f} ms, "
        f"snnTorch {1e3 * slow:.1f} ms, {slow / fast:.1f} times as fast"
    )


def snntorch_a2c(steps: int) -> None:
    """The usual script: one env, and an autograd graph that grows as the agent acts."""
    first, second, readout = nn.Linear(4, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 3)
    lif1, lif2 = leaky(), leaky()
    network = nn.ModuleList([first, lif1, second, lif2, readout])
    optimizer = torch.optim.Adam(network.parameters(), 7e-4)
    env = gym.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    u1 = u2 = rest = torch.zeros(1, WIDTH)
    for _ in range(steps // ROLLOUT_STEPS):
        u1, u2, rows = u1.detach(), u2.detach(), []
        for _ in range(ROLLOUT_STEPS):
            spikes, u1 = lif1(first(torch.from_numpy(observation)[None]), u1)
            spikes, u2 = lif2(second(spikes), u2)
            logits, value = readout(spikes)[0].split([2, 1])
            log_probs = logits.log_softmax(0)
            action = int(log_probs.exp().multinomial(1))
            observation, reward, terminated, truncated, _ = env.step(action)
            rows.append((log_probs[action], value[0], reward, terminated or truncated))
            if terminated or truncated:
                observation, _ = env.reset()
                u1 = u2 = rest
        with torch.no_grad():
            spikes, _ = lif1(first(torch.from_numpy(observation)[None]), u1)
            returns = [float(readout(lif2(second(spikes), u2)[0])[0, 2])]
        log_prob, value, rewards, ends = zip(*rows, strict=True)
        for reward, ended in zip(reversed(rewards), reversed(ends), strict=True):
            returns.append(reward + 0.99 * returns[-1] * (not ended))
        advantage = torch.tensor(returns[:0:-1]) - torch.stack(value)
        loss = 0.5 * advantage.square() - torch.stack(log_prob) * advantage.detach()
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()


def our_a2c(num_envs: int, steps: int) -> None:
    """A whole `fit`, its start-up and checkpoint included."""
    config = {
        "total_steps": steps,
        "threads": 1,
        "algorithm": {"name": "a2c", "rollout_steps": ROLLOUT_STEPS, "normalize_rewards": False},
        "network.normalize_observations": False,
        "env": {"id": "CartPole-v1", "num_envs": num_envs},
        "network": TWO_LAYERS,
        "eval": {"episodes": 0},
        "tracking": {"enabled": False},
        "trainer": {"accelerator": "cpu", "enable_progress_bar": False},
    }
    lightning_rl.fit(config)


def compare_training(rounds: int) -> None:
    names = ["snnTorch, 1 env", "lightning_rl, 1 env", "lightning_rl, 64 envs"]
    steps = [1024, 2048, 65_536]
    contenders = [
        lambda: snntorch_a2c(steps[0]),
        lambda: our_a2c(1, steps[1]),
        lambda: our_a2c(64, steps[2]),
    ]
    speeds = [n / x for n, x in zip(steps, median_seconds(contenders, rounds), strict=True)]
    for name, speed in zip(names, speeds, strict=True):
        print(f"A2C, {name}: {speed:,.0f} steps/s, {speed / speeds[0]:.1f} times snnTorch's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=3, help="of training; layers get ten times it"
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for reset in ("subtract", "zero"):
        compare_layers(reset, 10 * args.rounds)
    compare_training(args.rounds)


if __name__ == "__main__":
    main()
