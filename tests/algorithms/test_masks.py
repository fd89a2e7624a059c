"""Action masks in every algorithm that chooses among discrete actions."""

import numpy as np
import pytest
import torch

import lightning_rl
from lightning_rl import InputError
from tests.support.cases import every_algorithm, every_case
from tests.support.envs import Probe
from tests.support.runs import differing, retrained, train


class Doors(Probe):
    """Shows nothing, and locks random choices. Taking a locked one fails the test."""

    def __init__(self, actions="discrete", last_mask="given"):
        super().__init__(actions, length=5)
        self.last_mask = last_mask
        space = self.action_space
        self.choices = np.ravel(space.nvec if actions == "multi_discrete" else space.n)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.lock()

    def step(self, action):
        indices = np.ravel(action - self.action_space.start)
        assert all(row[i] for row, i in zip(self.mask, indices, strict=True)), "a locked door"
        *result, _ = super().step(action)
        info = self.lock()
        if self.t == self.length and self.last_mask != "given":
            empty = {"action_mask": np.zeros(sum(self.choices))}
            info = empty if self.last_mask == "empty" else {}
        return *result, info

    def lock(self):
        self.mask = [self.np_random.permutation(n) > 0 for n in self.choices]
        return {"action_mask": tuple(self.mask)}


class Bait(Probe):
    """Two steps that look alike. The high action pays 1, and is allowed only on the first."""

    def __init__(self, actions="discrete"):
        super().__init__(actions, length=2)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": [1, 1]}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [1, 0]}

    def observe(self):
        return np.float32([1])

    def pay(self, action):
        return float(self.is_high(action))


class Inconsistent(Probe):
    def __init__(self, actions="discrete", at_reset=None, at_step=None):
        super().__init__(actions)
        self.infos = [{} if x is None else {"action_mask": x} for x in (at_reset, at_step)]

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.infos[0]

    def step(self, action):
        return *super().step(action)[:4], self.infos[1]


def config(env, name="ppo", steps=64, **kwargs):
    algorithm = {"name": name, "rollout_steps": 8}
    section = {"id": env, "num_envs": 4, "kwargs": kwargs}
    return {"env": section, "algorithm": algorithm, "total_steps": steps}


def on(case, env, actions="discrete", **kwargs):
    """As `case.on`, for an env of this file, which cannot be imported by name."""
    sections = case.on(Probe, actions, **kwargs)
    return sections | {"env": sections["env"] | {"id": env}}


@every_case(lambda case: "discrete" in case.actions)
def test_no_masked_action_is_taken_in_training_evaluation_or_by_the_loaded_agent(case):
    actions = "multi_discrete" if "multi_discrete" in case.actions else "discrete"
    run = train(on(case, Doors, actions, last_mask="empty"), eval={"episodes": 4})
    assert run.result.eval_return_mean == 5
    agent, env = run.agent, Doors(actions)
    observation, info = env.reset(seed=0)
    for step in range(40):
        action = agent.act(observation, action_mask=info["action_mask"], greedy=step % 2 == 0)
        observation, *_, info = env.step(action)


@every_algorithm(lambda case: "discrete" in case.actions)
def test_a_masked_run_resumes_exactly(case):
    sections = case.on("Taxi-v4")
    stopped = train(sections, stop_at=case.short_steps // 2)
    resumed = train(resume=stopped.result.last_checkpoint)
    assert differing(resumed.weights, train(sections).weights) == []


@pytest.mark.parametrize("name", ["a2c", "ppo"])
def test_a_forced_action_has_no_entropy_and_teaches_the_actor_nothing(name):
    run = train(config(Doors, name, last_mask="missing"), algorithm={"entropy_weight": 0.1})
    assert {entropy for _, entropy in run.logged("policy/entropy")} == {0}
    assert {key.split(".")[1] for key in retrained(run.weights, run.initial)} == {"critic"}


@every_case(lambda case: case.id in ("dqn-plain", "dqn-double", "pqn"))
def test_dqn_does_not_bootstrap_from_a_masked_action(case):
    run = train(on(case, Bait), algorithm={"gamma": 0.9}, total_steps=case.learning_steps)
    assert case.value(run.agent, [1.0]) == pytest.approx(1, abs=0.1)  # with no mask, towards 10


def test_probability_is_shared_among_the_allowed_actions_alone():
    policy = train(config("Taxi-v4")).agent.policy
    outputs = torch.tensor([1.0, 100, 3, 100, 100, 100]).log().expand(4000, 6)
    mask = torch.tensor([[True, False, True, False, False, False]]).expand(4000, 1, 6)
    action = policy.head.act(outputs, mask, torch.Generator().manual_seed(0))
    shares = action.flatten().bincount(minlength=6) / 4000
    assert shares.tolist() == pytest.approx([0.25, 0, 0.75, 0, 0, 0], abs=0.02)
    log_prob, entropy = policy.head.score(outputs, mask, action)
    torch.testing.assert_close(log_prob.exp(), torch.where(action[:, 0] == 0, 0.25, 0.75))
    assert entropy[0].item() == pytest.approx(0.5623, abs=1e-4)


def test_an_agent_trained_with_masks_warns_once_when_given_none(caplog):
    masked, plain = (train(config(env)).agent for env in (Doors, Probe))
    plain.act([0.0])
    masked.act([0.0], action_mask=[1, 0])
    assert "action_mask" not in caplog.text
    for _ in range(2):
        masked.reset()
        masked.act([0.0])
    assert sum("action_mask" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"at_reset": [1, 1]}, "has none now"),
        ({"at_step": [1, 1]}, r"had none after reset\(\)"),
        ({"at_reset": [0, 0]}, "allows no action"),
        ({"at_reset": [1, 1], "at_step": [0, 0]}, "allows no action"),
    ],
)
def test_an_env_whose_masks_cannot_be_obeyed_is_refused_unless_they_are_off(masks, message):
    sections = config(Inconsistent, **masks)
    with pytest.raises(InputError, match=f"Inconsistent: .*{message}"):
        lightning_rl.fit([sections, {"tracking": {"enabled": False}}])
    assert train(sections, env={"use_action_mask": False}).rollouts[0].action_mask is None


def test_a_video_with_masks_turned_off_asks_for_none(caplog):
    run = train(config("Taxi-v4")).result
    overrides = ["env.use_action_mask=false", "env.max_episode_steps=2"]
    lightning_rl.evaluate(run, overrides, episodes=1, video="taxi.gif")
    assert "was given none" not in caplog.text
