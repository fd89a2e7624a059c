"""No secret is recorded, and no value is altered by being recorded."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import gymnasium as gym
import pytest
import pytorch_lightning as pl
from torch import nn

import lightning_rl
from lightning_rl import InputError, evaluate
from lightning_rl.algorithms import A2C, setting
from lightning_rl.cli import main
from lightning_rl.schema.masking import MASK, mask
from tests.support.envs import Probe
from tests.support.runs import train

SECRET = "hunter2xyz"
SHORT = {"algorithm": "a2c", "total_steps": 40}
seen = []


class Connected(Probe):
    def __init__(self, **options):
        super().__init__()
        seen.append(options)


class Login(gym.Wrapper):
    def __init__(self, env, password):
        super().__init__(env)
        seen.append(password)


def body(size, **options):
    seen.append(options)
    return nn.Linear(size, 4)


def files_with(text):
    def content(path):
        if not zipfile.is_zipfile(path):
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    return [x for x in Path().rglob("*") if x.is_file() and text.encode() in content(x)]


@pytest.mark.parametrize(
    "value",
    [
        {"api_key": SECRET},
        {"apiKey": SECRET},
        {"wandb_key": SECRET},
        {"redis_pass": SECRET},
        f"https://hooks.slack.com/services/T0/B0/{SECRET}",
        {"headers": {"X-Api-Key": SECRET}},
        {"AWS_SECRET_ACCESS_KEY": SECRET},
        {"credentials": {"user": "me", "word": SECRET}},
        {"auth": ["me", SECRET]},
        {"password": rf"\${{{SECRET}"},
        f"https://host/data?access_token={SECRET}&page=2",
        f"https://account.blob.example/x?sv=1&sig={SECRET}",
        f"postgresql://me:a/{SECRET}@host/prices",
        f"postgresql://me@corp:{SECRET}@1#?@host/prices",
        f"redis://:{SECRET}@host",
        f"me:{SECRET}@tcp(host:3306)/prices",
        f"Server=host;Pwd={SECRET};Database=prices",
        f"simulator --token {SECRET} --fast",
        f'{{"api_key": "{SECRET}"}}',
        f"Bearer {SECRET}",
        f"Authorization: Basic {SECRET}",
        f"host=db password = {SECRET}",
        f"Server=host;Password={{a;{SECRET}}};",
        ["simulator", "--password", SECRET, "--fast"],
        {"headers": [("Authorization", f"Basic {SECRET}")]},
        {"PGPASSWORD": SECRET, "HFToken": SECRET, "accesstoken": SECRET, "api_keys": [SECRET]},
        f"my.yaml env.kwargs.api_key={SECRET} seed=0",
    ],
)
def test_a_secret_is_masked(value):
    masked = mask(value)
    assert SECRET not in str(masked)
    assert MASK in str(masked)
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "value",
    [
        "abfss://prices@account/2024",
        "git@example.org:team/sim.git",
        "hf://datasets/team/prices@main",
        "http://localhost:5000/a?page=2",
        "envs.secret:Token",
        "postgresql://me:${oc.env:PASSWORD}@host",
        "https://${oc.env:USER}@host",
        {"token": "${oc.env:TOKEN}", "api_key": None, "auth": False, "password": ""},
        {"key": "image", "info_keys": ["a"], "max_tokens": 5, "eos_token": "</s>", "secret": 3},
        {"map": ["#***#"], 1: 2},
        {"objects": ["token", "wall"], "command": ["sim", "--no-auth", "maze"]},
        "Authorization: Bearer ${oc.env:TOKEN}",
    ],
)
def test_anything_else_is_left_as_it_is(value):
    assert mask(value) == value


def test_values_without_a_secret_reach_the_env_as_given_in_evaluation_and_on_resume():
    kwargs = {"data": "abfss://prices@account/x", "levels": {1: "easy"}}
    path = train(SHORT, env={"id": Connected, "kwargs": kwargs}).result.last_checkpoint
    seen.clear()
    evaluate(path, episodes=1)
    train(resume=path, total_steps=80)
    assert seen == [kwargs] * len(seen) != []


def test_a_typed_secret_is_in_no_file_and_is_asked_for_again(capsys, caplog):
    url = f"postgresql://me:a/{SECRET}@host/x"
    kwargs = {"api_key": SECRET, "url": url, "copy": "of ${env.kwargs.api_key}"}
    wrappers = [{"class_path": Login, "init_args": {"password": SECRET}}]
    env = {"id": Connected, "kwargs": kwargs, "wrappers": wrappers}
    tracking = {"enabled": True, "tags": {"token": SECRET}}
    path = train(SHORT, env=env, tracking=tracking, eval={"episodes": 1}).result.last_checkpoint
    again = [
        f"env.kwargs.api_key={SECRET}",
        f"env.kwargs.url={url}",
        f"env.wrappers.0.init_args.password={SECRET}",
    ]
    for use in (evaluate, lambda path, overrides: lightning_rl.fit(None, overrides, resume=path)):
        with pytest.raises(InputError, match=r"give it again, as env\.kwargs\.url="):
            use(path, again[::2])
        seen.clear()
        use(path, again)
        assert seen[:2] == [kwargs | {"copy": f"of {SECRET}"}, SECRET]
    assert evaluate(path, again[2:], env=Connected(), episodes=1).episodes == 1

    lightning_rl.collect(path, again, episodes=1, out="steps")
    cloning = {"algorithm": "bc", "dataset": "steps", "total_steps": 1, "eval": {"episodes": 1}}
    assert train(cloning).result.eval_return_mean is None
    assert "give it again, as env.kwargs.api_key=" in caplog.text
    given = {"kwargs": kwargs, "wrappers": wrappers}
    assert train(cloning, env=given).result.eval_return_mean is not None
    assert main(["compare", "--out", "report.html"]) == 0
    assert main(["fit", "--resume", path, "--print_config", *again]) == 0
    assert SECRET not in capsys.readouterr().out
    assert files_with(SECRET) == []


def test_a_variable_is_in_no_file_from_any_key(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    variable = "${oc.env:TOKEN}"
    network = {"class_path": body, "init_args": {"source": variable}}
    names = {"run_name": f"a-{variable}", "experiment": variable, "tags": {"x": variable}}
    env = {"id": Connected, "kwargs": {"x": variable}}
    run = train(SHORT, env=env, network=network, tracking={"enabled": True} | names)
    path = run.result.last_checkpoint
    train(resume=path, total_steps=80)
    lightning_rl.quantize(path, "small.ckpt", episodes=1)
    lightning_rl.collect(path, episodes=1, out="steps")
    assert files_with(SECRET) == []
    lightning_rl.load("small.ckpt", allow_imports=True)
    assert seen[-1] == {"source": SECRET}
    monkeypatch.delenv("TOKEN")
    with pytest.raises(InputError, match=r"network\.init_args\.source .* \$\{oc\.env:TOKEN\}"):
        lightning_rl.load(path, allow_imports=True)


def test_a_checkpoint_of_the_users_own_trainer_follows_the_same_rule():
    kwargs = {"token": SECRET, "shell": "${HOME}"}
    network = {"class_path": body, "init_args": {"api_key": SECRET}}
    model = A2C({"id": Connected, "kwargs": kwargs}, 40, network=network, eval={"episodes": 0})
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=-1)
    trainer.fit(model)
    trainer.save_checkpoint("own.ckpt")
    assert files_with(SECRET) == []
    with pytest.raises(InputError, match="give it again"):
        A2C.load_from_checkpoint("own.ckpt")
    seen.clear()
    evaluate("own.ckpt", [f"env.kwargs.token={SECRET}", "network.init_args.api_key=new"])
    assert (seen[0], seen[-1]) == ({"api_key": "new"}, kwargs)


class Tiered(A2C):
    @dataclass(frozen=True, kw_only=True)
    class Settings(A2C.Settings):
        tier: Literal["low", "high"] = setting("low", resume="fixed")
        source: str = setting("", resume="fixed")


def test_a_resume_takes_a_new_secret_and_still_refuses_a_changed_choice(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setenv("TIER", "low")
    algorithm = {"class_path": Tiered, "tier": "${oc.env:TIER}", "source": "${oc.env:TOKEN}"}
    network = {"class_path": body, "init_args": {"api_key": SECRET}}
    path = train(SHORT, algorithm=algorithm, env=Connected, network=network).result.last_checkpoint
    assert files_with(SECRET) == []
    again = {"network.init_args.api_key": "new", "total_steps": 80}
    assert train(again, resume=path).result.env_steps == 80
    monkeypatch.setenv("TIER", "high")
    with pytest.raises(InputError, match=r"algorithm\.tier cannot change"):
        train(again, resume=path)


def test_a_searched_secret_is_in_no_file_and_no_output(capsys):
    urls = [f"https://host/{x}?token={SECRET}" for x in "ab"]
    axis = f"env.kwargs.url={','.join(urls)}"
    env = f"env.id={__name__}:Connected"
    command = ["sweep", "--config", "a2c/cartpole", "--search", axis, "--trials", "1", "--json"]
    assert main([*command, env, "total_steps=40", "eval.episodes=1"]) == 0
    output = "".join(capsys.readouterr())
    assert f"?token={MASK}" in output
    assert SECRET not in output
    assert files_with(SECRET) == []
