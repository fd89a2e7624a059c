"""PPO on turn-based PettingZoo games. tests/conformance/test_games.py has resume and export."""

from collections import Counter
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import PPO
from lightning_rl.core.local_state import LocalState
from lightning_rl.core.ranks import Ranks
from lightning_rl.core.self_play import Pool, SelfPlay, SelfPlaySettings
from lightning_rl.data.agents import by_agent
from lightning_rl.envs.adapters.games import Games
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from tests.support.games import Nim, Scripted, best_nim_move, game
from tests.support.runs import train

BEST_NIM = "tests.support.games:best_nim_move"


def learned_steps(seat, **kwargs):
    """Of the first game in `seat`: the moves before and after each step, its reward and ending."""
    env = {"max_episode_steps": kwargs.pop("limit", None)}
    run = train(game(Scripted, steps=1, **kwargs), env=env, fast_path=False)
    rollout, team = run.rollouts[0], run.algorithm.interface.team
    steps, found = by_agent(rollout, team), []
    seen = [next(team.by_group(x)) for x in (rollout.observation, rollout.next_observation)]
    for t in steps.valid[:, seat, seat].nonzero()[:, 0]:
        before, after = (int(x[t, seat, seat, 0]) for x in seen)
        assert steps.valid[t, seat].sum() == 1  # no opponent's move is learned from
        reward = steps.reward[t, seat, seat].item()
        if steps.terminated[t, seat, seat]:
            return [*found, (before, reward, "terminated")]
        assert seen[1][t, seat, seat, 1] == seat + 1  # it bootstraps from its own observation
        if steps.truncated[t, seat, seat]:
            return [*found, (before, reward, after, "truncated")]
        found.append((before, reward, after))
    return found


@pytest.mark.parametrize(
    ("seat", "kwargs", "expected"),
    [
        (0, {"movers": "aabab"}, [(0, 1, 1), (1, 110, 3), (3, 11000, "terminated")]),
        (1, {"movers": "aaba"}, [(2, 2200, "terminated")]),
        (1, {"movers": "abcacb", "players": "abc"}, [(1, 22220, 5), (5, 200000, "terminated")]),
        (0, {"movers": "abcb", "players": "abc", "leaves": {"a": 2}}, [(0, 11, "terminated")]),
        (1, {"movers": "aba", "ending": "truncations"}, [(1, 220, 3, "truncated")]),
        (1, {"movers": "ababab", "limit": 2}, [(1, 220, 3), (3, 22000, 5, "truncated")]),
    ],
)
def test_a_step_runs_from_a_players_turn_to_its_next(seat, kwargs, expected):
    assert learned_steps(seat, **kwargs) == expected


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.text("abc", min_size=1, max_size=6))
def test_whatever_the_order_of_moves_each_seat_gets_all_its_rewards_and_counts_its_moves(movers):
    config = EnvConfig(id=Scripted, kwargs={"movers": movers, "players": "abc"})
    games, actions = Games(config, inspect_env(config), 3), np.zeros((3, 3), np.float32)
    games.opponent = lambda turn: actions
    games.reset(0, range(3))
    active, returns, moves = np.ones(3, bool), 0, 0
    while active.any():
        step = games.step(actions, active)
        returns, moves = returns + step.reward, moves + step.valid
        active = active & ~step.terminated
    assert returns.tolist() == [n * int("1" * len(movers)) for n in (1, 2, 3)]
    assert moves.tolist() == [movers.count(player) for player in "abc"]


def test_a_game_that_ends_before_a_seats_first_move_is_scored_and_the_run_still_ends():
    run = train(game(Nim, stones=[1]), eval={"episodes": 4})
    assert run.result.env_steps >= 64
    scores = run.reports[-1][1]
    assert (scores["eval/wins_first"], scores["eval/losses_second"]) == (1, 1)
    assert (scores["eval/wins"], scores["eval/draws"], scores["eval/return_mean"]) == (0.5, 0, 0)


def test_it_learns_nim_and_beats_best_play_from_every_seat_that_can():
    quick = {"algorithm.rollout_steps": 32, "algorithm.batch_size": 128, "algorithm.epochs": 4}
    run = train(game(Nim, steps=4000, num_envs=8), quick)
    agent, path = run.agent, run.result.last_checkpoint
    for player, stones in [("first", 10), ("first", 5), ("second", 7), ("second", 3)]:
        assert agent.act({player: stones}, action_mask={player: [1, 1, 1]}) == {player: stones % 4}
    for opponent in (BEST_NIM, path):
        scores = lightning_rl.evaluate(path, [f"eval.opponent={opponent}"], episodes=8).metrics
        assert (scores["wins_first"], scores["losses_second"], scores["wins"]) == (1, 1, 0.5)
    assert lightning_rl.evaluate(path, env=Nim(), episodes=20).metrics["wins_second"] > 0.5


class Counting:
    """Notes the moves that each of its instances makes."""

    games = []  # noqa: RUF012

    def __init__(self, action):
        self.action, self.moves = action, []
        self.games.append(self.moves)

    def __call__(self, player, observation, action_mask):
        self.moves.append((player, int(observation[0])))
        return self.action


def test_a_class_as_the_opponent_is_made_for_each_game_and_takes_all_other_seats():
    Counting.games.clear()
    opponent = {"class_path": Counting, "init_args": {"action": 1}}
    config = game(Scripted, steps=1, movers="abca", players="abc")
    scores = train(config, eval={"episodes": 3, "greedy": True, "opponent": opponent}).reports[-1]
    assert sorted(filter(None, Counting.games)) == [
        [("a", 0), ("b", 1), ("a", 3)],
        [("a", 0), ("c", 2), ("a", 3)],
        [("b", 1), ("c", 2)],
    ]
    assert [scores[1][f"eval/wins_{player}"] for player in "abc"] == [0, 0, 1]


def test_a_game_that_is_cut_short_with_equal_returns_is_a_draw():
    evaluation = {"episodes": 2, "max_episode_steps": 1, "opponent": best_nim_move}
    scores = train(game(Nim, steps=1, stones=[30]), eval=evaluation).reports[-1][1]
    assert (scores["eval/draws"], scores["eval/length_mean"]) == (1, 1)


class Drawn(Nim):
    def __init__(self, render_mode=None):
        super().__init__(stones=[30])

    def render(self):
        return np.full((2, 2, 3), self.stones, np.uint8)


def test_a_video_has_a_frame_for_every_players_move_up_to_the_time_limit():
    path = train(game(Drawn, steps=1), network={"kind": "gru"}).result.last_checkpoint
    lightning_rl.evaluate(path, ["eval.max_episode_steps=2"], episodes=1, video="game.gif")
    assert len(imageio.mimread("game.gif")) == 1 + 2 * 2


def test_the_pool_is_a_uniform_sample_of_the_run():
    kept, layer = Counter(), torch.nn.Linear(1, 1)
    for seed in range(300):
        pool = Pool(2, LocalState(seed, Ranks(), 0, None))
        for offer in range(6):
            layer.bias.data.fill_(offer)
            pool.offer(layer)
        kept.update(weights["bias"].item() for weights in pool.weights)
    assert [kept[offer] for offer in range(6)] == pytest.approx([100] * 6, abs=25)


def test_the_latest_policy_is_the_best_unless_it_is_clearly_worse():
    def scores(wins):
        returns = np.where(np.arange(20) < wins, 1, -1)
        return {"eval/return_mean": returns.mean(), "eval/return_std": returns.std()}

    is_better = SelfPlay(SelfPlaySettings(), games=20).is_better
    assert is_better(scores(18), scores(20), [scores(20), scores(18)])
    assert not is_better(scores(13), scores(16), [scores(20), scores(16), scores(13)])


def greedy_for_stones(player, observation, action_mask):
    return 3


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"eval": {"opponent": "minimax"}}, "not random, a .ckpt file or a class_path"),
        ({"eval": {"opponent": Path("gone.ckpt")}}, "eval.opponent: cannot read the checkpoint"),
        ({"eval": {"opponent": lambda observation: 1}}, r"must take \(player, observation"),
        ({"eval": {"opponent": greedy_for_stones}}, "chose 3 for first: the action mask forbids"),
        ({"eval": {"opponent": lambda *_: 4}}, "chose 4 for first: that is not in Discrete"),
        ({"env": {"id": "CartPole-v1"}, "eval": {"opponent": BEST_NIM}}, "is for turn-based"),
        ({"past_opponents": 0.8}, "add up to more than 1"),
        ({"cost_limit": 1}, "cost_limit is for one agent"),
    ],
)
def test_what_cannot_work_is_refused_by_name(sections, message):
    def play():
        algorithm = PPO(**{"env": {"id": Nim, "kwargs": {"stones": [1]}}} | sections)
        algorithm.evaluator.play(algorithm.policy, 0, range(2))

    with pytest.raises(InputError, match=message):
        play()
