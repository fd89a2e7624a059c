import json
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
from gymnasium import spaces

import lightning_rl
from lightning_rl.cli import main
from lightning_rl.data.checkpoint import policy_checkpoint, write_checkpoint
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.schema import parse

VECTOR = spaces.Box(-3, 3, (4,))


def export(arguments):
    return main(["export", "--checkpoint", "agent.ckpt", *arguments.split()])


def save_agent(observations=VECTOR, **network):
    torch.manual_seed(0)
    policy = ActorCriticPolicy(observations, spaces.Box(0, 5, (2,)), parse(NetworkConfig, network))
    write_checkpoint(policy_checkpoint(policy, {}), Path("agent.ckpt"))
    return lightning_rl.load("agent.ckpt")


def test_mlflow_model_from_the_registry_acts_as_the_agent(capsys, tmp_path, monkeypatch):
    agent = save_agent()
    assert export("--format mlflow --out models/lander --json") == 0
    assert json.loads(capsys.readouterr().out) == {
        "greedy": True,
        "format": "mlflow",
        "path": str(tmp_path / "models/lander"),
        "inputs": [{"name": "observation", "dtype": "float32", "shape": [4]}],
        "outputs": [{"name": "action", "dtype": "float32", "shape": [2]}],
    }
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/registry.db")
    client = mlflow.MlflowClient()
    run_id = client.create_run("0").info.run_id
    client.log_artifacts(run_id, "models/lander", "policy")
    mlflow.register_model(f"runs:/{run_id}/policy", "lander")
    model = mlflow.pyfunc.load_model("models:/lander/1")
    observations = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    expected = [agent.act(observation) for observation in observations]
    np.testing.assert_allclose(model.predict(observations), expected, atol=1e-6)
    assert [path.name for path in Path("models").iterdir()] == ["lander"]


def test_mlflow_model_with_several_inputs_takes_and_gives_dicts(capsys):
    agent = save_agent(spaces.Dict(room=spaces.Discrete(3), pose=VECTOR), readout="leaky")
    assert export("--format mlflow --out model") == 0
    assert "input  observation.room: int64 [batch]" in capsys.readouterr().out
    model = mlflow.pyfunc.load_model("model")
    pose, state = np.ones((1, 4), np.float32), agent.policy.initial_state(1).numpy()
    for room in (2, 0, 1):
        feed = {"observation.room": np.array([room]), "observation.pose": pose, "state": state}
        outputs = model.predict(feed)
        state = outputs["next_state"]
        expected = agent.act({"room": room, "pose": pose[0]})
        np.testing.assert_allclose(outputs["action"][0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out agent.ckpt", "must end in .onnx"),
        ("--out agent.ckpt/policy.onnx", "cannot write a file"),
        ("--format mlflow --out .", "needs a new or empty folder"),
        ("--format mlflow --out agent.ckpt", "needs a new or empty folder"),
        ("--out policy.onnx network.hidden=[8]", "'network' cannot change a trained policy"),
        ("--out policy.onnx --checkpoint missing.ckpt", "no checkpoint at 'missing.ckpt'"),
    ],
)
def test_bad_request_is_refused_and_touches_nothing(arguments, message, capsys):
    save_agent()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert export(arguments) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_missing_extra_is_reported_with_its_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert export("--out policy.onnx") == 2
    assert 'pip install ".[export]"' in capsys.readouterr().err
