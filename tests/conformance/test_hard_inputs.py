"""Environments and settings that are easy to misread, for every algorithm."""

import pytest
import torch

import lightning_rl
from lightning_rl import InputError, RunError
from lightning_rl.data.checkpoint import SECTION, read_checkpoint
from tests.support.cases import across, every_algorithm, every_family
from tests.support.envs import ACTION_SPACES, Drift, Faulty, OneState, Probe, Sampled, UnevenRanks
from tests.support.runs import differing, train, train_on
from tests.support.stock_runs import stock_run


@every_family("training_step", "take_training_statistics", "takes_vector_rewards")
def test_episodes_are_logged_raw_and_no_step_crosses_a_reset(case):
    run = train(case.on(Probe), tracking={"log_every_steps": 1})
    assert {x for _, x in run.logged("train/return") + run.logged("train/length")} == {3}
    seen = torch.cat([rollout.observation for rollout in run.rollouts]).squeeze(-1)
    led_to = torch.cat([rollout.next_observation for rollout in run.rollouts]).squeeze(-1)
    assert seen[:, 0].tolist() == [t % 3 for t in range(len(seen))]
    assert torch.equal(led_to, seen + 1)
    assert run.result.env_steps == seen.numel()


@every_algorithm(offline=True)
@pytest.mark.parametrize("actions", ACTION_SPACES)
def test_an_action_space_is_honoured_or_refused_by_name(case, actions):
    config = case.on(Probe, actions)  # which asserts that each action is in its space
    if actions in case.actions:
        assert ACTION_SPACES[actions].contains(train(config).agent.act([0.0]))
    else:
        with pytest.raises(InputError, match=type(ACTION_SPACES[actions]).__name__):
            train(config)


@across(
    "kind",
    ["nested", "discrete", "scalar", "doubles", "image", "tuple"],
    among=every_algorithm(offline=True),
)
def test_any_supported_observation_space_trains_and_loads(case, kind):
    run = train(case.on(Sampled, observations=kind))
    assert differing(run.weights, run.initial)
    env = Sampled(case.actions[0], kind)
    assert env.action_space.contains(run.agent.act(env.reset(seed=0)[0]))


@every_family(among=every_algorithm(lambda case: "discrete" in case.actions))
@pytest.mark.parametrize("env", ["Blackjack-v1", "FrozenLake-v1"])
def test_toy_text_envs_train(case, env):
    run = train(case.on(env), eval={"episodes": 2})
    assert differing(run.weights, run.initial)
    assert -1 <= run.result.eval_return_mean <= 1


@every_family()
def test_an_unsupported_observation_is_refused_by_field(case):
    with pytest.raises(InputError, match=r"observation\['either'\] has the unsupported space One"):
        train(case.on(Sampled, observations="unsupported"))


@every_family()
def test_an_env_that_reuses_its_array_trains_like_one_that_copies(case):
    reusing = train(case.on(Drift, reuse_array=True))
    assert differing(stock_run(case).weights, reusing.weights) == []


@every_family()
@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_non_finite_value_stops_the_run_and_the_last_checkpoint_stays(case, field, tmp_path):
    saving = {"dir": str(tmp_path), "every_steps": 50}
    with pytest.raises(RunError, match=rf"Faulty \(env 0\) .* step 50: {field}"):
        train(case.on(Faulty, fault=field, at=50), checkpoint=saving, total_steps=1000)
    saved = read_checkpoint(tmp_path / "last.ckpt")
    assert 0 < saved[SECTION]["env_steps"] < 50 * 4
    assert all(tensor.isfinite().all() for tensor in saved["state_dict"].values())


@every_algorithm()
def test_a_non_finite_loss_stops_the_run(case):
    with pytest.raises(RunError, match=r"not finite at step \d+"):
        train(
            case.on(Faulty, fault="huge reward", at=10),
            {"algorithm.normalize_rewards": False},
            total_steps=2000,
        )


@every_algorithm(offline=True)
def test_the_config_is_unchanged_by_saving_and_loading_twice(case):
    first = train(case.on(Drift), stop_at=0).result.last_checkpoint
    config = read_checkpoint(first)[SECTION]["config"]
    second = train(resume=first, stop_at=0).result.last_checkpoint
    third = train(resume=second).result.last_checkpoint
    assert read_checkpoint(third)[SECTION]["config"] == config
    assert config["env"]["num_envs"] == 4


@every_family()
def test_an_interval_fires_once_for_each_multiple_crossed(case):
    sections = {"algorithm": {"rollout_steps": 10}, "eval": {"episodes": 1, "every_steps": 101}}
    run = train(case.on(Probe), sections, total_steps=440)
    assert [step for step, _ in run.logged("eval/return_mean")] == [120, 240, 320, 440]


@every_family("evaluate")
def test_evaluation_ends_in_an_env_that_does_not(case, caplog, monkeypatch):
    monkeypatch.setattr("lightning_rl.core.evaluation._LIMIT_OF_ENDLESS_ENVS", 50)
    monkeypatch.setattr("lightning_rl.core.evaluation._ENDLESS_AFTER", 200)
    run = train(case.on(OneState), eval={"episodes": 1})
    assert run.result.eval_return_mean == 50
    assert "no time limit" in caplog.text


@every_family("evaluate", "training_step")
def test_ranks_with_uneven_episodes_agree_on_everything(case):
    first, second = train_on(2, case.on(UnevenRanks), eval={"episodes": 3})
    assert first.result.eval_return_mean == pytest.approx((3 + 7 + 3) / 3)
    assert first.result.env_steps == second.result.env_steps
    assert differing(first.weights, second.weights) == []


@every_algorithm(offline=True)
def test_a_finished_run_can_be_extended(case):
    done = stock_run(case)
    untouched = train(resume=done.result.last_checkpoint)
    assert differing(untouched.weights, done.weights) == []
    longer = train(resume=done.result.last_checkpoint, total_steps=2 * case.short_steps)
    assert longer.result.env_steps >= 2 * case.short_steps
    assert differing(longer.weights, done.weights)


@every_algorithm()
def test_a_rollout_too_large_for_memory_is_refused_at_once(case):
    with pytest.raises(lightning_rl.InputError, match=r"needs .* GB"):
        train(case.on(Probe), algorithm={"rollout_steps": 10**12})
