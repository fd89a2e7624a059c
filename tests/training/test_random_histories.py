"""New runs, resumes, copies and kills in a random order. `HISTORIES=50` tries more of them."""

import hashlib
import itertools
import os
import random
import shutil
import signal
from pathlib import Path

import pytest
import torch

import lightning_rl
from lightning_rl.data.checkpoint import SECTION
from lightning_rl.training import checkpointing
from tests.support.processes import PATIENCE, Child
from tests.support.runs import QUIET

CONFIG = {
    "algorithm": {"name": "a2c", "rollout_steps": 5},
    "network": {"hidden": [4]},
    "env": {"id": "tests.support.envs:Drift", "num_envs": 2},
    "eval": {"episodes": 1, "every_steps": 20},
    "checkpoint": {"every_steps": 10},
}
ACTIONS = 14


def fingerprint(path):
    """Of the weights alone, so that it owes nothing to how a run tells checkpoints apart."""
    tensors = torch.load(path)["state_dict"].values()
    return hashlib.sha256(b"".join(x.numpy().tobytes() for x in tensors)).hexdigest()


def fit_and_perhaps_die(project, configs, resume, archive, fatal_write, is_torn):
    os.chdir(project)
    write, count = checkpointing.write_checkpoint, itertools.count()

    def archiving(checkpoint, path, **options):
        number = next(count)
        if number == fatal_write and is_torn:
            path.with_name(".partial-0.ckpt").write_text("half a checkpoint")
        else:
            write(checkpoint, path, **options)
            shutil.copyfile(path, archive / f"{number:03}.ckpt")
        if number == fatal_write:
            os.kill(os.getpid(), signal.SIGKILL)

    checkpointing.write_checkpoint = archiving
    try:
        lightning_rl.fit(configs, resume=resume)
    except lightning_rl.InputError as error:
        return str(error)


class History:
    def __init__(self, seed, root):
        self.draw, self.root = random.Random(seed), root
        self.projects = [root / "project"]
        self.projects[0].mkdir()
        self.is_tracked = seed % 4 != 3
        self.uri = self.draw.choice(["sqlite:///mlflow.db", "sqlite:///db/mlflow.db"])
        # In each project, the checkpoints that no run there has been trained on from.
        self.ends = {self.projects[0]: set()}
        self.past = {}  # each checkpoint, with all those that it was trained on from

    def act(self, number):
        draw = self.draw
        project = draw.choice(self.projects)
        own, old = sorted(project.rglob("last.ckpt")), sorted(self.root.glob("archive/*/*"))
        kind = draw.choice(["new", "copy", "latest", "latest", "best", "old", "old"])
        if kind == "copy" and own:
            copy = Path(shutil.copytree(project, self.root / f"copy-{number}"))
            self.projects.append(copy)
            self.ends[copy] = set(self.ends[project])
            return
        choices = {"latest": own, "best": sorted(project.rglob("best.ckpt")), "old": old}.get(kind)
        self.fit(number, project, draw.choice(choices) if choices else None)

    def fit(self, number, project, resume):
        draw = self.draw
        start = torch.load(resume)[SECTION]["env_steps"] if resume else 0
        source = fingerprint(resume) if resume else None
        changes = {
            "total_steps": start + draw.choice([20, 40, 80]),
            "algorithm": {"lr": draw.uniform(0.01, 0.1)},  # so that no two branches are alike
            "tracking": {"enabled": self.is_tracked, "uri": self.uri},
            "checkpoint": draw.choice([{}, {}, {"dir": None}, {"dir": "a"}, {"dir": f"d{number}"}]),
        }
        configs = [changes] if resume else [QUIET, CONFIG, changes, {"seed": number}]
        archive = self.root / "archive" / f"{number:03}"
        archive.mkdir(parents=True)
        death = draw.choice([None, None, 0, 1, 2]), draw.random() < 0.5
        child = Child(lambda: fit_and_perhaps_die(project, configs, resume, archive, *death))
        child.process.join(PATIENCE)
        if child.process.exitcode != -signal.SIGKILL:
            refusal = child.result()
            assert refusal is None or "holds another run" in refusal
        saves = list(map(fingerprint, sorted(archive.iterdir())))
        before = self.past.get(source, set())
        for save in saves:
            before = self.past[save] = before | {save}
        if saves:
            self.ends[project] = self.ends[project] - self.past.get(source, set()) | {saves[-1]}

    def check(self):
        for project, ends in self.ends.items():
            assert ends <= set(map(fingerprint, project.rglob("last.ckpt")))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", 1))))
def test_no_runs_furthest_checkpoint_is_ever_lost(seed, tmp_path):
    history = History(seed, tmp_path)
    for number in range(ACTIONS):
        history.act(number)
        history.check()
    assert len(set.union(*history.ends.values())) > 1
