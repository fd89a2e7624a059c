"""Multi-agent PPO (Yu et al., 2022): each agent acts on what it sees, and its critic sees all."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from lightning_rl.algorithms.ppo import PPO, PPOSettings
from lightning_rl.core.signature import document_settings
from lightning_rl.envs.interface import EnvInterface, inspect_state
from lightning_rl.errors import SettingError
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.team import TeamPolicy
from lightning_rl.schema import NonNegative, Positive, PositiveInt


@dataclass(frozen=True, kw_only=True)
class MAPPOSettings(PPOSettings):
    """The paper's advice: normalised values, many epochs, and few minibatches."""

    critic_input: Literal["auto", "state", "observations"] = "auto"
    """What the critic sees: the environment's `state()`, or the joined observations of the agents
    that are playing. `auto` takes `state()` if there is one."""
    normalize_values: bool = True
    rollout_steps: PositiveInt = 64
    batch_size: PositiveInt | None = 256
    lr: Positive = 7e-4
    entropy_weight: NonNegative = 0.01
    max_grad_norm: Positive | None = 10.0


@document_settings
class MAPPO(PPO):
    """PPO's update on every agent's steps, with advantages from a centralised critic.

    The critic of agent `i` reads the env's `state()` or all the agents' observations, and beside
    that `i`'s own observation and id: the paper's agent-specific global state. With one agent,
    there is nothing to centralise, and this is PPO.
    """

    Settings = MAPPOSettings
    settings: MAPPOSettings
    supports_games = False
    defaults: ClassVar[dict[str, Any]] = {"env": {"vmas_agents": "separate"}}

    def inspect_env(self) -> EnvInterface:
        interface, wanted = super().inspect_env(), self.settings.critic_input
        if interface.team and wanted != "observations" and not interface.is_batched:
            space, first = inspect_state(self.env)
            interface = replace(interface, critic_space=space, first_critic_observation=first)
        if wanted == "state" and interface.critic_space is None:
            raise SettingError(
                "algorithm.critic_input",
                f"algorithm.critic_input=state needs a state() method, and {interface.name} has "
                "none; use observations",
            )
        return interface

    def make_policy(self, **options: Any) -> ActorCriticPolicy | TeamPolicy:
        centralized = {"centralized": True} if self.interface.team else {}
        return super().make_policy(**options, **centralized)
