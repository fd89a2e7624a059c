"""Who takes the other seats of a turn-based game: a policy, or the user's own code."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.vector.utils import concatenate, create_empty_array

from lightning_rl import trust
from lightning_rl.data.checkpoint import SECTION, read_checkpoint, restore_policy
from lightning_rl.data.collector import Act
from lightning_rl.data.datasets.arrays import encode_actions
from lightning_rl.envs.actions import ActionCodec, TeamActionCodec
from lightning_rl.envs.adapters.games import Opponent, Turn
from lightning_rl.envs.interface import EnvInterface, match_agent_spaces
from lightning_rl.envs.team import AGE
from lightning_rl.errors import InputError, SettingError, prefix_errors
from lightning_rl.files import user_path
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.policy import Policy
from lightning_rl.nn.team import TeamPolicy
from lightning_rl.nn.uniform import UniformPolicy
from lightning_rl.plugins import Plugin, copy_arguments, import_object, signature_mismatch

RANDOM = "random"
_KEY = "eval.opponent"


class PolicyOpponent:
    """Moves as `policy` does, with a hidden state for each player of each game.

    Args:
        policy: One for the game's spaces.
        generator: The policy samples from it, and is greedy without it.
        act: `Policy.act`, or a faster form of it.
    """

    def __init__(
        self, policy: Policy, generator: torch.Generator | None, act: Act = Policy.act
    ) -> None:
        self._policy, self._generator, self._act = policy, generator, act
        self._state = policy.initial_state(0)

    @torch.no_grad()
    def __call__(self, turn: Turn) -> np.ndarray:
        policy, observed, device = self._policy, turn.observed, self._state.device
        if len(self._state) != len(turn.is_due):
            self._state = policy.initial_state(len(turn.is_due))
        tensor = partial(torch.as_tensor, device=device)
        mask = None if observed.action_mask is None else tensor(observed.action_mask)
        inputs = tensor(observed.observation), self._state, mask, self._generator
        if not (isinstance(policy, TeamPolicy) and policy.state_size):
            return self._act(policy, *inputs)[0].numpy(force=True)
        age = policy.team.status(observed.observation)[:, AGE]
        age = tensor(np.repeat(np.where(turn.is_due[:, None], age, -1), policy.state_widths, 1))
        state = self._state.masked_fill(age == 0, 0)  # at a player's first move of a game
        action, new_state = self._act(policy, inputs[0], state, *inputs[2:])
        self._state = torch.where(age >= 0, new_state, state)
        return action.numpy(force=True)

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state.cpu()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._state = saved["state"].to(self._state.device)


class PluginOpponent:
    """Moves by `choose(player, observation, action_mask)`, which is made anew for each game."""

    def __init__(self, make_chooser: Callable[[], Any], interface: EnvInterface) -> None:
        codec = ActionCodec.of(interface.action_space)
        assert isinstance(codec, TeamActionCodec)
        self._parts = {name: (part, columns) for name, part, columns in codec.columns()}
        self._size, self._make_chooser = codec.size, make_chooser
        self._choosers: dict[int, tuple[int, Any]] = {}  # by env, with the id of its game

    def __call__(self, turn: Turn) -> np.ndarray:
        actions = np.zeros((len(turn.is_due), self._size), np.float32)
        turns = turn.envs.call("current_turn", (), {})
        for env in turn.is_due.nonzero()[0].tolist():
            if env not in self._choosers or self._choosers[env][0] != turn.game_ids[env]:
                self._choosers[env] = turn.game_ids[env], self._make_chooser()
            player, observation, mask = turns[env]
            codec, columns = self._parts[str(player)]
            action = self._choosers[env][1](player, observation, mask)
            with prefix_errors(f"{_KEY} chose {action!r} for {player}"):
                actions[env, columns] = _encode_legal(codec, action, mask)
        return actions


def _encode_legal(codec: ActionCodec, action: Any, mask: Any) -> np.ndarray:
    """An illegal move would end the game in many envs, and be scored as the agent's win."""
    if not codec.space.contains(action):
        raise InputError(f"that is not in {codec.space}")
    empty: Any = create_empty_array(codec.space, 1)
    batch = concatenate(codec.space, [action], empty)
    row = encode_actions(codec, batch, 1)[0]
    if mask is not None:
        allowed = codec.encode_mask(mask)
        for _, leaf, columns in codec.leaves():
            chosen = range(leaf.size), row[columns].astype(int)
            if leaf.choices and not allowed[columns][chosen].all():
                raise InputError("the action mask forbids that")
    return row


def random_policy(observation_space: Space, action_space: Space) -> Policy:
    """Make the policy that chooses uniformly among the legal moves."""
    return UniformPolicy(
        observation_space, action_space, NetworkConfig(normalize_observations=False)
    )


def fixed_opponent(setting: str | Plugin, interface: EnvInterface) -> Callable[[int], Opponent]:
    """Read `eval.opponent`, and return what makes that opponent from a seed.

    Raises:
        SettingError: If it cannot be read, or cannot play this game.
    """
    try:
        if setting == RANDOM:
            policy = random_policy(interface.observation_space, interface.action_space)
            return partial(_policy_opponent, policy, False)
        if isinstance(setting, str) and setting.endswith(".ckpt"):
            policy = _saved_policy(setting, interface)
            return partial(_policy_opponent, policy, policy.is_greedy_by_default)
        if isinstance(setting, str) and not ("." in setting or ":" in setting):
            raise InputError(f"'{setting}' is not random, a .ckpt file or a class_path")
        plugin = setting if isinstance(setting, Plugin) else Plugin(setting)
        problem = signature_mismatch(_make_chooser(plugin), (None, None, None), {})
        if problem:
            raise InputError(f"it must take (player, observation, action_mask): {problem}")
    except InputError as error:
        raise SettingError(_KEY, f"{_KEY}: {error}") from None
    return partial(_plugin_opponent, plugin, interface)


def _saved_policy(path: str, interface: EnvInterface) -> Policy:
    checkpoint = read_checkpoint(user_path(path))
    with trust.reading(checkpoint[SECTION]["config"], checkpoint[SECTION]["policy"]):
        policy = restore_policy(checkpoint)
    spaces = policy.observations.space, policy.actions.space
    if match_agent_spaces(interface, *spaces) is not interface:
        raise InputError(f"the agent in {path} reads the parts of an observation in another order")
    return policy


def _make_chooser(plugin: Plugin) -> Any:
    target = import_object(plugin.class_path)
    chooser = plugin.build() if inspect.isclass(target) else target
    if not callable(chooser):
        raise InputError(f"'{plugin.class_path}' is not a function, or a class with __call__")
    return chooser if chooser is not target else partial(target, **copy_arguments(plugin.init_args))


def _policy_opponent(policy: Policy, is_greedy: bool, seed: int) -> Opponent:
    return PolicyOpponent(policy, None if is_greedy else torch.Generator().manual_seed(seed))


def _plugin_opponent(plugin: Plugin, interface: EnvInterface, seed: int) -> Opponent:
    """It needs no `seed`, since evaluation seeds the global generators."""
    return PluginOpponent(partial(_make_chooser, plugin), interface)
