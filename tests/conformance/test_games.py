"""The promises that hold on a Gymnasium env hold on a turn-based game too."""

import numpy as np
import pytest
import torch
from pettingzoo.classic.tictactoe import tictactoe

import lightning_rl
from lightning_rl import InputError
from tests.support.cases import every_algorithm
from tests.support.games import Nim, Scripted, game
from tests.support.processes import on_two_ranks
from tests.support.runs import differing, train

GRU = {"network": {"kind": "gru", "hidden": [8]}}


@pytest.mark.parametrize(
    ("devices", "sections"),
    [(1, GRU), (1, {"env": {"vectorization": "subprocess", "workers": 2}}), (2, {})],
)
def test_a_stopped_game_resumes_exactly_whether_or_not_it_is_evaluated(devices, sections, caplog):
    own = {"algorithm": {"opponent_pool_size": 2}, "trainer": {"devices": devices}}
    config = game(Nim, steps=160, stones=[11, 14]), sections, own

    def one_rank():
        whole = train(*config, eval={"episodes": 2, "every_steps": 100})
        train(*config, checkpoint={"dir": "stopped"}, stop_at=70)
        assert differing(train(resume="stopped").weights, whole.weights) == []
        assert differing(whole.weights, whole.initial)
        return whole.weights, whole.rollouts[0].observation

    ranks = on_two_ranks(one_rank) if devices == 2 else [one_rank()]
    assert differing(ranks[0][0], ranks[-1][0]) == []
    assert devices == 1 or not torch.equal(ranks[0][1], ranks[1][1])
    assert "fresh episodes" not in caplog.text


def test_the_fast_path_trains_on_a_game_as_eager_code_does():
    fast, eager = (train(game(Nim, steps=128), fast_path=x) for x in (True, False))
    assert fast.result.fast_path == "native"
    torch.testing.assert_close(fast.weights, eager.weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "sections",
    [
        {"algorithm": {"whole_episodes": True}},
        {"trainer": {"precision": "bf16-true"}},
        pytest.param({"trainer": {"accelerator": "cuda"}}, marks=pytest.mark.gpu),
    ],
)
def test_ppos_other_settings_apply_to_a_game(sections):
    run = train(game(Nim, stones=[1, 6]), sections, eval={"episodes": 2})
    assert run.result.env_steps >= 64
    assert differing(run.weights, {x: y.to(run.weights[x]) for x, y in run.initial.items()})


def test_a_loaded_and_an_exported_agent_play_the_same_legal_moves():
    onnxruntime = pytest.importorskip("onnxruntime")
    run = train(game("pettingzoo.classic.tictactoe.tictactoe:env"))
    lightning_rl.export(run.result.last_checkpoint, "game.onnx")
    session, agent, env = onnxruntime.InferenceSession("game.onnx"), run.agent, tictactoe.env()
    blank = {x.name: np.zeros((1, *x.shape[1:]), np.int8) for x in session.get_inputs()}
    env.reset()
    while not any(env.terminations.values()):
        player, seen = env.agent_selection, env.last()[0]
        action = agent.act({player: seen})[player]
        inputs = {f"observation.{player}.{key}": x[None] for key, x in seen.items()}
        inputs[f"action_mask.{player}"] = seen["action_mask"][None]
        assert session.run([f"action.{player}"], blank | inputs) == [action]
        assert seen["action_mask"][action]
        env.step(action)


@every_algorithm(lambda case: case.id != "ppo")
def test_any_other_algorithm_refuses_a_game_and_names_ppo(case):
    with pytest.raises(InputError, match=r"turn-based .* use ppo"):
        train(case.config, env={"id": Scripted, "kwargs": {"movers": "ab"}})
