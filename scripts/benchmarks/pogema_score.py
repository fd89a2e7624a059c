"""The shipped path-finding policy's success inside POGEMA's simulator (Skrynnik et al., 2025).

python scripts/benchmarks/pogema_score.py [--maps 128]

POGEMA pins old versions of NumPy and Gymnasium, so the first run installs it in .venv-pogema. It
moves the agents and decides success. Our world only follows it, to compute the observations.
"""

import argparse
import json
import subprocess
import venv
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_rl.data.checkpoint import read_checkpoint, restore_policy
from lightning_rl.mapf import dynamics
from lightning_rl.mapf.grid import MOVES, to_cells
from lightning_rl.mapf.instance import checked_instance
from lightning_rl.mapf.policy_controller import PolicyController
from lightning_rl.mapf.shipped import DEFAULT_POLICY
from lightning_rl.mapf.world import World

HERE = Path(__file__).parent
# Without their dependencies, as the toolbox's generators need few of them.
PACKAGES = ["pogema==1.4.0", "pyyaml"], ["--no-deps", "pogema-toolbox==0.1.1"]


def install(folder: Path) -> Path:
    """Return the Python of a virtual environment that has POGEMA."""
    builder, python = venv.EnvBuilder(with_pip=True), folder / "bin" / "python"
    if not (folder / "ready").exists():
        builder.create(folder)
        for packages in PACKAGES:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (folder / "ready").touch()
    return python


def success(python: Path, policy: Any, task: dict[str, Any], shield: bool) -> float:
    """The percentage of maps on which all agents are on their goals at once."""
    command = [python, HERE / "pogema_simulator.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sim:

        def ask(request: Any) -> Any:
            print(json.dumps(request), file=sim.stdin, flush=True)
            return json.loads(sim.stdout.readline())

        world = World.of([checked_instance(*instance) for instance in ask(task)])
        ids, solved = np.arange(task["maps"]), 0
        controller = PolicyController(policy, [np.random.default_rng(i) for i in ids], shield)
        while len(ids):
            actions = controller.act(world, ids)
            moves = zip(ids.tolist(), MOVES[actions].tolist(), strict=True)
            points, outcomes = zip(*ask(list(moves)), strict=True)
            follow(world, actions, np.array(points))
            solved += sum(filter(None, outcomes))
            running = np.array([outcome is None for outcome in outcomes])
            world, ids = world.select(running), ids[running]
    return 100 * solved / task["maps"]


def follow(world: World, actions: np.ndarray, points: np.ndarray) -> None:
    """Make the moves that POGEMA allowed, and mark the others as failed."""
    allowed = world.actions_to(to_cells(points, world.width))
    world.move(allowed)
    world.outcomes[allowed != actions] = dynamics.HIT_AGENT
    if not np.array_equal(world.points, points):
        raise SystemExit("POGEMA made a move that our world forbids")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=int, default=128)
    parser.add_argument("--venv", type=Path, default=HERE.parents[1] / ".venv-pogema")
    args = parser.parse_args()
    torch.set_num_threads(1)
    python, policy = install(args.venv), restore_policy(read_checkpoint(DEFAULT_POLICY))
    print("| Maps | Agents | Policy alone | Shielded policy |\n|---|--:|--:|--:|")
    for layout in ("mazes", "random"):
        for agents in (32, 64):
            task = {"layout": layout, "agents": agents, "maps": args.maps}
            alone, shielded = (success(python, policy, task, shield) for shield in (False, True))
            print(f"| {layout} | {agents} | {alone:.1f} | {shielded:.1f} |", flush=True)


if __name__ == "__main__":
    main()
