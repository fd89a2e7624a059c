import json

import pytest
import torch

import lightning_rl
from lightning_rl import InputError
from lightning_rl.cli import main
from lightning_rl.nn.quantization import quantized, synapses
from tests.support.spiking import random_policy, saved


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("network", [{"spiking": {"population_out": 3}}, {"kind": "gru"}], ids=str)
def test_weights_that_act_move_to_the_nearest_of_so_many_levels(bits, network):
    policy = random_policy(hidden=[12, 12], **network)
    rounded, before = quantized(policy, bits), synapses(policy)
    assert len(before) == 4
    for name, weight in synapses(rounded).items():
        step = before[name].abs().max() / (2 ** (bits - 1) - 1)
        torch.testing.assert_close(weight / step, (before[name] / step).round())
        assert len(weight.unique()) < 2**bits
    torch.testing.assert_close(rounded.critic.state_dict(), policy.critic.state_dict())


def test_the_scores_are_those_of_the_two_files_and_the_footprint_shrinks(capsys):
    path = saved(random_policy("Pendulum-v1", hidden=[11]), "Pendulum-v1")
    command = ["quantize", "--checkpoint", str(path), "--out", "q.ckpt", "--episodes", "1"]
    assert main([*command, "--bits", "2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    before, after = (lightning_rl.evaluate(x, episodes=1) for x in (path, "q.ckpt"))
    assert result["return_before"] == before.return_mean != after.return_mean
    assert result["return_after"] == after.return_mean
    sizes = [x.metrics["footprint_bytes"] for x in (before, after)]
    assert sizes[0] - sizes[1] == 4 * 44 - (9 + 3)  # 33 and 11 weights, at four to a byte


@pytest.mark.parametrize(
    ("out", "bits", "message"), [("q.ckpt", 1, "2 to 16 bits"), ("agent.ckpt", 8, "another file")]
)
def test_a_mistake_is_refused_and_loses_nothing(out, bits, message):
    path = saved(random_policy())
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        lightning_rl.quantize(path, out, bits=bits)
    assert path.read_bytes() == before


def test_a_tilde_in_an_output_path_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    path = saved(random_policy())
    lightning_rl.quantize(path, "~/q.ckpt", episodes=1)
    lightning_rl.prune(path, "~/p.ckpt", episodes=1)
    lightning_rl.evaluate("~/q.ckpt", episodes=1, raster="~/spikes.png")
    assert {"q.ckpt", "p.ckpt", "spikes.png"} <= {file.name for file in home.iterdir()}
    assert not (tmp_path / "~").exists()
