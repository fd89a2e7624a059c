"""Acting by a trained policy, with or without the shield."""

from collections.abc import Sequence

import numpy as np
import torch

from lightning_rl.mapf.network import Heads, Memory
from lightning_rl.mapf.pibt import pibt_actions, waiting_order
from lightning_rl.mapf.play import Controller
from lightning_rl.mapf.policy import PicoPolicy
from lightning_rl.mapf.world import World

# With changing goals and the shield, a little noise breaks ties, and more lowers the throughput.
LIFELONG_TEMPERATURE = 0.25


class PolicyController(Controller):
    """Ranks each agent's actions by the policy, sampling unless `greedy`, and takes the first.

    The `shield` (Veerapaneni et al., 2024) hands the rankings to PIBT instead, so none collides.
    """

    def __init__(
        self,
        policy: PicoPolicy,
        rngs: Sequence[np.random.Generator],
        shield: bool,
        greedy: bool = False,
    ) -> None:
        self._policy = policy
        self.sight = policy.sight
        self._rngs = rngs
        self._shield = shield
        self._greedy = greedy
        self._ids = np.arange(len(rngs))
        self._memory: Memory | None = None
        self._steps, self._valid, self._predictions, self._correct = np.zeros((4, len(rngs)))

    def act(self, world: World, ids: np.ndarray) -> np.ndarray:
        memory = self._memory or self._policy.net.initial_memory(*world.cells.shape)
        if len(memory.roles) > len(ids):
            running = torch.as_tensor(np.isin(self._ids, ids), device=self._policy.device)
            memory = Memory(*(part[running] for part in memory))
        observation = world.observe(self.sight)
        heads, self._memory = self._policy.run_network(observation, memory)
        self._ids, self._expects_to_block = ids, (heads.blocking > 0).cpu().numpy()
        unmasked = heads.unmasked.float().softmax(-1).cpu().numpy()
        self._valid[ids] += (unmasked * observation.valid).sum(-1).mean(-1)
        self._steps[ids] += 1

        scores = heads.policy.double().cpu().numpy()
        if not self._greedy:  # sorting logits plus Gumbel noise samples without replacement
            noise = np.stack([self._rngs[id_].gumbel(size=scores.shape[1:]) for id_ in ids])
            noise[world.lifelong & self._shield] *= LIFELONG_TEMPERATURE
            scores += noise
        if not self._shield:
            return scores.argmax(-1)
        return pibt_actions(world, scores, self.shield_order(world, heads))

    def shield_order(self, world: World, heads: Heads) -> np.ndarray:
        """`[B, N]`: the order in which the shield lets the agents choose."""
        return waiting_order(world)

    def record_blocking(self, blocked: np.ndarray, ids: np.ndarray) -> None:
        self._correct[ids] += (self._expects_to_block == (blocked > 0)).mean(-1)
        self._predictions[ids] += 1

    def metrics(self, id_: int) -> dict[str, float]:
        shares = {
            "valid_action_rate": (self._valid[id_], self._steps[id_]),
            "blocking_accuracy": (self._correct[id_], self._predictions[id_]),
        }
        return {name: float(total / steps) for name, (total, steps) in shares.items() if steps}
