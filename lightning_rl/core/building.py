"""Making an algorithm's networks, once every `auto` in its settings has been settled."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from lightning_rl.core.loop import EnvStepModule
from lightning_rl.core.normalization import (
    Normalization,
    RandomPlay,
    Sample,
    decide_observations,
    decide_rewards,
    has_chosen_units,
)
from lightning_rl.core.streams import seeded_globals
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import EnvInterface
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.seeding import derive_seed
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.policy import Policy


class NetworkBuilder(EnvStepModule):
    """In `build` and after it, `network` and `settings` say what was decided in place of `auto`."""

    # The values of `settings.normalize_rewards` at which the rewards' baseline is measured.
    measures_rewards_when: ClassVar[tuple[Any, ...]] = ()
    seed: int
    env: EnvConfig
    interface: EnvInterface
    network: NetworkConfig
    settings: Any
    policy: Policy

    def build(self) -> None:
        """Make `self.policy` and any other networks, for `self.interface` and `self.network`."""
        raise NotImplementedError

    def sample_steps(self) -> AbstractContextManager[Sample]:
        """The steps by which `auto` is settled."""
        return RandomPlay(self.env, self.interface)

    def _decide_and_build(self, is_gymnasium: bool) -> None:
        self._asked_network = self.network
        self._asked_rewards = bool(self.measures_rewards_when) and self.settings.normalize_rewards
        if not is_gymnasium:
            self._build(Normalization(self.network.normalize_observations is True))
            return
        parts = ObservationCodec(self.interface.observation_space).parts
        if self.network.encoder == "auto" and any(part.is_frame_stack for part in parts):
            self.network = replace(self.network, encoder="cnn")  # a stored `auto` flattens them
        with self.sample_steps() as play:
            observations, sample = decide_observations(self.network, self.interface, play)
            found = Normalization(observations, rewards=self._asked_rewards is True)
            if self._asked_rewards in self.measures_rewards_when:
                found = decide_rewards(found, self.settings, play)
        if (team := self.interface.team) and len(team.groups) > 1:
            found = replace(found, baseline=0.0)  # each group may be paid in units of its own
        self._build(found, sample)

    def _build(self, normalization: Normalization, sample: dict[str, Tensor] | None = None) -> None:
        self.normalization = normalization
        self.network = replace(self.network, normalize_observations=normalization.observations)
        if self.measures_rewards_when:
            self.settings = replace(self.settings, normalize_rewards=normalization.rewards)
        with seeded_globals(derive_seed(self.seed, "initial weights")):
            self.build()
        self.policy.expects_mask = self.interface.has_action_mask
        if sample:
            for field, normalizer in self.policy.normalizers().items():
                normalizer.update(sample[field])

    def adopt_decisions(self, checkpoint: dict[str, Any], is_new_run: bool = False) -> None:
        """Settle `auto` as the run of `checkpoint` did, whatever the env now looks like."""
        saved = Normalization.of(checkpoint[SECTION], checkpoint["state_dict"])
        own, asked = self.normalization, self._asked_network
        if asked.normalize_observations != "auto" or asked.input_range:
            saved = replace(saved, observations=own.observations)
        is_chosen = self._asked_rewards != "auto" or (
            is_new_run and has_chosen_units(self.settings)
        )
        # A checkpoint of behaviour cloning has no values, so there are no reward units to keep.
        has_no_values = (
            is_new_run
            and "normalization" in checkpoint[SECTION]
            and "normalize_rewards" not in checkpoint[SECTION]["config"]["algorithm"]
        )
        if has_no_values or (is_chosen and saved.rewards != own.rewards):
            saved = replace(own, observations=saved.observations)
        self.normalization = saved
        encoder = checkpoint[SECTION]["policy"]["network"].get("encoder")
        # Under a stored `auto`, the saved weights read a frame stack as a flat vector.
        if flattens := encoder == asked.encoder == "auto" != self.network.encoder:
            self.network = replace(self.network, encoder="auto")
        if flattens or (saved.observations, saved.rewards) != (own.observations, own.rewards):
            self._build(saved)

    def _keep_ignoring_masks(self, section: dict[str, Any]) -> None:
        """A run saved by a release that missed this env's action masks resumes without them."""
        was_wanted = section["config"]["env"].get("use_action_mask")
        if self.interface.mask_source and was_wanted and not section["policy"].get("expects_mask"):
            self.interface = replace(self.interface, has_action_mask=False, mask_source=None)
            self.policy.expects_mask = False

    def _as_asked(self) -> tuple[NetworkConfig, Any]:
        """`network` and `settings`, with each `auto` back in its place."""
        keys = {x: getattr(self._asked_network, x) for x in ("normalize_observations", "encoder")}
        rewards = {"normalize_rewards": self._asked_rewards} if self.measures_rewards_when else {}
        return replace(self.network, **keys), replace(self.settings, **rewards)

    def _leaves_rewards_unmeasured(self) -> bool:
        """Whether rewards keep the env's units only because random play gave no cause to scale."""
        found = self.normalization
        if self._asked_rewards not in self.measures_rewards_when or has_chosen_units(self.settings):
            return False
        return not (found.rewards and found.was_paid)

    def _decision_tags(self) -> dict[str, str]:
        decided = {"network.normalize_observations": self.normalization.observations}
        if self.measures_rewards_when:
            decided["algorithm.normalize_rewards"] = self.normalization.rewards
        if self.interface.is_batched:
            decided["env.is_vector"] = True
        return {f"decided.{key}": str(value).lower() for key, value in decided.items()}
