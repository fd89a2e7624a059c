"""Every algorithm learns tasks that are small enough to have an exact answer."""

import pytest

import lightning_rl
from tests.support.cases import every_case
from tests.support.envs import DelayedCue, OneState
from tests.support.runs import train


def learn(case, config, **sections):
    return train(config, case.learning, {"total_steps": case.learning_steps}, **sections)


def score_on_delayed_cue(case, actions):
    run = learn(case, case.on(DelayedCue, actions))
    return lightning_rl.evaluate(run.result.last_checkpoint, episodes=20).return_mean


@every_case(
    lambda case: case.id != "bc" and "discrete" in case.actions, with_minor=True, offline=True
)
def test_a_discrete_action_is_credited_with_a_later_reward(case):
    assert score_on_delayed_cue(case, "discrete") == 1


@every_case(lambda case: case.id != "bc" and "box" in case.actions, offline=True)
def test_a_continuous_action_is_credited_with_a_later_reward(case):
    assert score_on_delayed_cue(case, "box") == 1


@every_case(lambda case: case.id != "bc", offline=True)
def test_a_time_limit_does_not_end_the_return(case):
    run = learn(case, case.on(OneState), env={"max_episode_steps": 3}, algorithm={"gamma": 0.9})
    assert case.value(run.agent, [1.0]) == pytest.approx(1 / (1 - 0.9), rel=0.05)


@every_case(lambda case: not case.is_variant, offline=True)
def test_termination_ends_the_return(case):
    run = learn(case, case.on(OneState, length=1), algorithm={"gamma": 0.9})
    assert case.value(run.agent, [1.0]) == pytest.approx(1, rel=0.05)
