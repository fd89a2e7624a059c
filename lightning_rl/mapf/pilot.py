"""A trained policy at the wheel, with or without the shield."""

from collections.abc import Sequence

import numpy as np
import torch

from lightning_rl.mapf.network import Memory
from lightning_rl.mapf.pibt import pibt_actions
from lightning_rl.mapf.play import Driver
from lightning_rl.mapf.policy import PicoPolicy
from lightning_rl.mapf.world import World


class Pilot(Driver):
    """Ranks each agent's actions by the policy, sampling unless `greedy`, and takes the first.

    The `shield` (Veerapaneni et al., 2024) hands the rankings to PIBT instead, so none collides.
    """

    def __init__(
        self,
        policy: PicoPolicy,
        streams: Sequence[np.random.Generator],
        shield: bool,
        greedy: bool = False,
    ) -> None:
        self._policy = policy
        self._streams = streams
        self._shield = shield
        self._greedy = greedy
        self._ids = np.arange(len(streams))
        self._memory: Memory | None = None
        self._steps, self._valid, self._judged, self._right = np.zeros((4, len(streams)))

    def act(self, world: World, ids: np.ndarray) -> np.ndarray:
        memory = self._memory or self._policy.net.initial_memory(*world.cells.shape)
        if len(memory.roles) > len(ids):
            running = torch.as_tensor(np.isin(self._ids, ids), device=self._policy.device)
            memory = Memory(*(part[running] for part in memory))
        observation = world.observe()
        heads, self._memory = self._policy.look(observation, memory)
        self._ids, self._expects_to_block = ids, (heads.blocking > 0).cpu().numpy()
        unmasked = heads.unmasked.float().softmax(-1).cpu().numpy()
        self._valid[ids] += (unmasked * observation.valid).sum(-1).mean(-1)
        self._steps[ids] += 1

        scores = heads.policy.double().cpu().numpy()
        if not self._greedy:  # sorting logits plus Gumbel noise samples without replacement
            scores += np.stack([self._streams[id_].gumbel(size=scores.shape[1:]) for id_ in ids])
        return pibt_actions(world, scores) if self._shield else scores.argmax(-1)

    def see_blocking(self, blocked: np.ndarray, ids: np.ndarray) -> None:
        self._right[ids] += (self._expects_to_block == (blocked > 0)).mean(-1)
        self._judged[ids] += 1

    def metrics(self, id_: int) -> dict[str, float]:
        shares = {
            "valid_action_rate": (self._valid[id_], self._steps[id_]),
            "blocking_accuracy": (self._right[id_], self._judged[id_]),
        }
        return {name: float(total / steps) for name, (total, steps) in shares.items() if steps}
