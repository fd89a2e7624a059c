"""The step counter says what is due, whatever the size of a rollout."""

import random

import pytest

from lightning_rl.core.steps import StepCounter

pytestmark = pytest.mark.quick


def test_progress_is_that_before_the_current_rollout():
    steps = StepCounter(total_steps=100, log_every_steps=10, eval_every_steps=None)
    steps.advance(25)
    steps.advance(30)
    assert (steps.env_steps, steps.rollout_size, steps.progress) == (55, 30, 0.25)
    assert not steps.finished
    steps.advance(45)
    assert steps.finished


@pytest.mark.parametrize("seed", range(5))
def test_every_multiple_of_an_interval_is_crossed_exactly_once(seed):
    rng, steps, crossed = random.Random(seed), StepCounter(1000, 10, None), 0
    interval = rng.randint(1, 40)
    while not steps.finished:
        steps.advance(rng.randint(0, 90))
        crossed += steps.crossed(interval)
    assert crossed == len(range(interval, steps.env_steps + 1, interval))


def test_evaluation_is_due_after_each_interval_and_at_the_end():
    steps, evaluated = StepCounter(total_steps=110, log_every_steps=10, eval_every_steps=50), []
    while not steps.finished:
        steps.advance(20)
        if steps.is_evaluation_due():
            evaluated.append(steps.env_steps)
            steps.evaluated_at = steps.env_steps
    assert evaluated == [60, 100, 120]
    assert not steps.is_evaluation_due(is_stopping=True)


def test_an_early_stop_is_evaluated_but_an_interruption_is_not():
    steps = StepCounter(total_steps=100, log_every_steps=10, eval_every_steps=50)
    steps.advance(20)
    assert (steps.is_evaluation_due(), steps.is_evaluation_due(is_stopping=True)) == (False, True)
    steps.interrupted = True
    assert not steps.is_evaluation_due(is_stopping=True)
