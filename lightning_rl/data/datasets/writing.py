"""Writing episodes as a Minari dataset, atomically."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from lightning_rl.data.datasets.arrays import decode_observations
from lightning_rl.data.recording import Transition
from lightning_rl.envs.arrays import to_numpy
from lightning_rl.errors import InputError, RunError
from lightning_rl.files import check_output, flush_to_disk, move_folder
from lightning_rl.nn.policy import Policy


def check_is_new(out: Path) -> None:
    """Raise `InputError` if `out` exists, unless it is an empty folder that can be replaced."""
    is_empty = out.is_dir() and not any(out.iterdir())
    is_free = is_empty and not (out.is_symlink() or os.path.ismount(out) or out.samefile("."))
    if os.path.lexists(out) and not is_free:
        raise InputError(f"{out} already exists, and is never overwritten; choose another path")
    check_output(out / "data" if is_free else out)


class EpisodeWriter:
    """Takes the steps of `Evaluator.play`, and stores each wave of episodes as it ends."""

    def __init__(self, storage: Any, policy: Policy) -> None:
        self._storage, self._policy = storage, policy
        self._episodes: dict[int, list[tuple[Any, ...]]] = {}  # by env

    def add(self, transition: Transition) -> None:
        step = transition.step
        envs = np.flatnonzero(to_numpy(step.valid)).tolist()
        if not to_numpy(transition.episode_step)[envs].all():
            self.flush()
            self._begin(envs, *transition.observed[:2])
        fields = *step.final[:2], transition.action, step.reward, step.terminated
        arrays = [None if x is None else to_numpy(x) for x in fields]
        for env in envs:
            self._episodes[env].append(tuple(None if x is None else x[env].copy() for x in arrays))

    def _begin(self, envs: list[int], observation: Any, mask: Any) -> None:
        for env in envs:
            first_mask = None if mask is None else to_numpy(mask[env])
            self._episodes[env] = [(to_numpy(observation[env]), first_mask)]

    def flush(self) -> None:
        if self._episodes:
            self._storage.update_episodes(self._buffer(*x) for x in self._episodes.values())
            self._episodes = {}

    def _buffer(self, first: tuple[Any, ...], *steps: tuple[Any, ...]) -> Any:
        from minari.data_collector import EpisodeBuffer

        policy = self._policy
        observations, masks, actions, rewards, terminated = zip(*steps, strict=True)
        truncated = np.zeros(len(steps), bool)
        truncated[-1] = not terminated[-1]
        infos = {}
        if first[1] is not None:
            allowed = np.array([first[1], *masks])[:, policy.actions.in_flat_mask]
            infos["action_mask"] = allowed.astype(np.int8)
        shown = np.array([first[0], *observations])
        fields: Any = {
            "observations": decode_observations(policy.observations, shown),
            "actions": policy.actions.decode_batched(np.array(actions)),
            "rewards": np.array(rewards, np.float64),
            "terminations": np.array(terminated),
            "truncations": truncated,
        }
        return EpisodeBuffer(**fields, infos=infos)


@contextmanager
def writing(
    out: Path, policy: Policy, spec: EnvSpec | None, metadata: dict[str, Any]
) -> Iterator[EpisodeWriter]:
    """Yield a writer into a scratch folder, which is renamed to `out` if the block succeeds."""
    import minari
    from minari.dataset.minari_storage import MinariStorage

    scratch = out.absolute().with_name(f".partial-{uuid.uuid4().hex}")
    scratch.mkdir(parents=True)
    try:
        spaces = policy.observations.space, policy.actions.space
        storage = MinariStorage.new(scratch / "data", *spaces, spec, jpeg_encoding=False)
        own = {"dataset_id": _dataset_id(out), "minari_version": minari.__version__}
        storage.update_metadata(own | metadata)
        writer = EpisodeWriter(storage, policy)
        yield writer
        writer.flush()
        for file in (scratch / "data").iterdir():
            flush_to_disk(file)
        try:
            move_folder(scratch, out)
        except OSError as error:
            raise RunError(f"cannot write the dataset to {out}: {error.strerror}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _dataset_id(out: Path) -> str:
    """The folder's name, with the version that Minari needs in an id."""
    name = re.sub(r"[^-\w]", "_", out.absolute().name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
