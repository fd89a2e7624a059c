import subprocess
import sys
from pathlib import Path

import imageio.v2 as imageio
import pytest
import yaml

from lightning_rl.cli import main
from lightning_rl.tracking import open_client
from tests.support.commands import command

SHORT = ["--config", "ppo/cartpole", "total_steps=1024", "eval.episodes=2", "eval.every_steps=500"]
SHORT.append("algorithm.rollout_steps=32")
UNTRACKED = [*SHORT, "tracking.enabled=false"]
FAULTY = ["algorithm.name=a2c", "env.id=tests.support.envs:Faulty", "tracking.enabled=false"]


@pytest.mark.quick
def test_a_fit_is_one_mlflow_run_that_evaluate_can_name():
    secret = "tracking.tags.token=${oc.env:TOKEN}"
    fit = command("fit", *SHORT, "--seed", 3, secret, "--json", variables={"TOKEN": "t"})
    assert fit.status == 0
    assert all(" steps " in line for line in fit.stderr.splitlines()), fit.stderr
    fields = "run_id env_steps train_seconds eval_return_mean best_checkpoint last_checkpoint"
    assert list(fit.json) == [*fields.split(), "fast_path", "eval_cost_excess", "findings"]

    client = open_client(f"sqlite:///{Path.cwd()}/mlflow.db")
    (run,) = client.search_runs([x.experiment_id for x in client.search_experiments()])
    run_id = run.info.run_id
    assert (run_id, run.info.status) == (fit.json["run_id"], "FINISHED")
    assert run.data.params["seed"] == "3"
    assert run.data.tags["fast_path"] == fit.json["fast_path"] == "native"
    assert {"train/return", "loss/value", "time/steps_per_second"} <= set(run.data.metrics)
    assert [x.step for x in client.get_metric_history(run_id, "eval/return_mean")] == [512, 1024]
    saved = {artifact.path for artifact in client.list_artifacts(run_id, "checkpoints")}
    assert saved == {"checkpoints/best.ckpt", "checkpoints/last.ckpt"}
    assert "${oc.env:TOKEN}" in Path(client.download_artifacts(run_id, "config.yaml")).read_text()

    scored = command("evaluate", "--checkpoint", run_id, "--episodes", 3, "--json").json
    assert set(scored) >= {"episodes", "return_mean", "return_std", "length_mean", "metrics"}
    assert scored["episodes"] == 3
    assert scored["return_mean"] == scored["length_mean"] > 0


def test_the_summary_gives_a_command_that_works_and_records_video(capsys):
    assert main(["fit", *UNTRACKED, "env.max_episode_steps=5"]) == 0
    next_command = capsys.readouterr().out.splitlines()[-1].split()
    for name in ("film.gif", "film.mp4"):
        assert main([*next_command[next_command.index("evaluate") :], "--video", name]) == 0
        frames = imageio.mimread(name)
        assert frames[0].shape[:2] == (400, 600)
        assert (frames[0][..., :3] != frames[-1][..., :3]).any()


def test_the_summary_opens_the_ui_on_the_store_that_has_the_run(capsys):
    assert main(["fit", *SHORT, "tracking.uri=sqlite:///elsewhere.db"]) == 0
    assert capsys.readouterr().out.endswith(" ui --uri sqlite:///elsewhere.db\n")


def test_the_printed_config_is_a_config_that_prints_the_same(capsys):
    main(["fit", "--config", "ppo/cartpole", "--algorithm.lr=0.5", "--print_config"])
    Path("printed.yaml").write_text(printed := capsys.readouterr().out)
    main(["fit", "--config", "printed.yaml", "--print_config"])
    assert capsys.readouterr().out == printed
    assert yaml.safe_load(printed)["algorithm"]["lr"] == 0.5


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("algorithm.gama=1", "did you mean 'gamma'"),
        ("env.id=Cartpole-v1", "CartPole-v1"),
        ("trainer.devices=3", "env.num_envs=16 cannot be split over 3 devices; use 15 or 18"),
        ("trainer.max_steps=5", "set total_steps"),
        ("trainer.accelerator=abacus", "abacus"),
        ("tracking.run_name=caf\udce9", "tracking.run_name is not valid UTF-8"),
        ("network.hidden=[1e9]", "lower network.hidden"),
        ("network.hidden=[1e6, 1e6]", "lower network.hidden"),
        ("network={kind: lstm, hidden: [1e18]}", "lower network.hidden"),
        ("checkpoint.dir=/dev/null/folder", "cannot write to checkpoint.dir"),
    ],
)
def test_bad_input_is_one_message_before_anything_is_made(override, cause, capfd):
    assert main(["fit", *SHORT, override]) == 2
    (message,) = capfd.readouterr().err.splitlines()
    assert message.startswith("error: ")
    assert cause in message
    assert not any(Path().iterdir())


def test_a_new_run_does_not_overwrite_another_runs_checkpoints(capsys):
    assert main(["fit", *UNTRACKED, "checkpoint.dir=mine"]) == 0
    assert main(["fit", *UNTRACKED, "checkpoint.dir=mine"]) == 2
    assert "holds another run" in capsys.readouterr().err


def test_evaluate_refuses_an_override_that_it_could_not_honour(capsys):
    assert main(["fit", *UNTRACKED, "checkpoint.dir=mine"]) == 0
    assert main(["evaluate", "--checkpoint", "mine", "network.hidden=3"]) == 2
    assert "network is fixed" in capsys.readouterr().err
    assert main(["evaluate", "--checkpoint", "mine", "tracking=false"]) == 2
    assert "tracking must be a mapping" in capsys.readouterr().err


def test_a_bug_in_the_users_env_keeps_its_traceback(capsys):
    assert main(["fit", *FAULTY, "env.kwargs.fault=exception"]) == 1
    assert 'envs.py", line' in capsys.readouterr().err


def test_a_non_finite_observation_is_a_failed_run_with_no_traceback(capsys):
    assert main(["fit", *FAULTY]) == 1
    assert capsys.readouterr().err.startswith("error: tests.support.envs:Faulty (env 0) gave")


@pytest.mark.parametrize(
    ("args", "status", "says"),
    [
        (["--help"], 0, "evaluate"),
        (["presets"], 0, "ppo/cartpole"),
        (["fit", "--config", "bad.yaml"], 2, "error: bad.yaml"),
    ],
)
def test_quick_answers_do_not_import_torch(args, status, says):
    Path("bad.yaml").write_text("algorithm: {name: ppo")
    python = [sys.executable, "-X", "importtime", "-m", "lightning_rl"]
    done = subprocess.run([*python, *args], capture_output=True, text=True)
    assert done.returncode == status
    assert says in done.stdout + done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "lightning_rl.cli" in imported
    assert not imported & {"torch", "mlflow"}


def test_an_env_with_no_render_mode_cannot_be_filmed(capsys):
    probe = ["env.id=tests.support.envs:Probe", "total_steps=40", "checkpoint.dir=saved"]
    assert main(["fit", *FAULTY, *probe]) == 0
    assert main(["evaluate", "--checkpoint", "saved", "--video", "film.gif"]) == 2
    assert "Probe cannot be recorded on video" in capsys.readouterr().err
