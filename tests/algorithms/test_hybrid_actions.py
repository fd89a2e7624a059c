"""`Dict` and `Tuple` actions. The conformance suite shows which algorithms take them."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Normal

import lightning_rl
from lightning_rl import InputError
from lightning_rl.envs.actions import ActionCodec
from lightning_rl.nn.distributions import make_head
from tests.support.envs import ACTION_SPACES, Drift, Probe
from tests.support.runs import differing, train
from tests.support.teams import Shifts

HYBRID = ACTION_SPACES["hybrid"]
PPO = {"algorithm": {"name": "ppo", "rollout_steps": 8, "batch_size": 16}, "total_steps": 256}
NESTED = {"gear": np.int8([0, 1]), "arm": (None, np.int8([1, 0, 0, 1, 0]))}
FLAT = np.int8([0, 1, 1, 0, 0, 1, 0])


def obeys(action):
    return action["gear"] == 11 and action["arm"][1].tolist() == [0, 1]


class Masked(Probe):
    def __init__(self, mask=FLAT):
        super().__init__("hybrid")
        self.info = {"action_mask": mask}

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], self.info

    def step(self, action):
        assert obeys(action)
        return *super().step(action)[:4], self.info


def many(num_envs):
    return gym.vector.SyncVectorEnv([Masked] * num_envs)


class Crew(Shifts):
    def action_space(self, agent):
        return HYBRID

    def reset(self, seed=None, options=None):
        return self.with_masks(super().reset(seed, options))

    def step(self, actions):
        assert all(HYBRID.contains(x) and obeys(x) for x in actions.values())
        return self.with_masks(super().step(actions))

    def with_masks(self, result):
        return *result[:-1], {agent: {"action_mask": NESTED} for agent in self.possible_agents}


def test_log_probabilities_and_entropies_are_the_sums_over_the_parts():
    space = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,)), spaces.Discrete(2)])
    head = make_head(ActionCodec.of(space), "learned", 0.5, tanh_mean=False)
    generator = torch.Generator().manual_seed(0)
    outputs = torch.randn(5, 7, generator=generator)
    action = head.act(outputs, None, generator)
    first, last = Categorical(logits=outputs[:, :3]), Categorical(logits=outputs[:, 5:])
    middle = Normal(outputs[:, 3:5], 0.5)
    log_prob, entropy = head.score(outputs, None, action)
    discrete = first.log_prob(action[:, 0]) + last.log_prob(action[:, 3])
    torch.testing.assert_close(log_prob, discrete + middle.log_prob(action[:, 1:3]).sum(1))
    torch.testing.assert_close(entropy, first.entropy() + last.entropy() + middle.entropy().sum(1))


def test_both_parts_are_learned():
    run = train(
        "ppo/pick_and_aim",
        {"algorithm.batch_size": 64, "algorithm.lr": 5e-3},
        total_steps=12_000,
        eval={"episodes": 10},
    )
    assert run.result.eval_return_mean > 9


def test_it_is_on_the_fast_path_and_resumes_exactly():
    config = PPO | {"env": {"id": Drift, "num_envs": 4, "kwargs": {"actions": "hybrid"}}}
    whole, stopped = train(config), train(config, stop_at=100)
    assert not whole.result.fast_path.startswith("eager")
    assert not differing(whole.weights, train(resume=stopped.result.last_checkpoint).weights)


@pytest.mark.parametrize(
    "env",
    [Masked, {"id": Masked, "kwargs": {"mask": NESTED}}, many, Crew],
    ids=["flat", "nested", "vector", "team"],
)
def test_masks_restrict_the_discrete_parts(env):
    assert train(PPO, env=env, eval={"episodes": 2}).result.env_steps >= 256  # the env asserts


@pytest.mark.parametrize(
    ("mask", "complaint"),
    [
        ({"gears": [1, 1]}, "key 'gears'"),
        ([1, 1], "needs 7"),
        ({"gear": [0, 0]}, "'gear'.*no action"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(mask, complaint):
    with pytest.raises(InputError, match=complaint):
        ActionCodec.of(HYBRID).encode_mask(mask)


def test_an_agent_is_exported_recorded_and_cloned():
    path = train(PPO, env=Masked).result.last_checkpoint
    expected = lightning_rl.load(path).act([1.0], action_mask=NESTED, greedy=True)
    lightning_rl.export(path, "agent.onnx")
    inputs = {"observation": np.float32([[1]]), "action_mask": FLAT[None]}
    gear, position, joints = onnxruntime.InferenceSession("agent.onnx").run(None, inputs)
    assert obeys({"gear": gear[0], "arm": (None, joints[0])})
    np.testing.assert_allclose(position[0], expected["arm"][0], atol=1e-5)

    lightning_rl.collect(path, episodes=4, out="steps")
    cloning = {"algorithm": {"name": "bc", "lr": 0.01}, "dataset": "steps", "total_steps": 100}
    cloned = train(cloning).agent.act([1.0], action_mask=FLAT)
    assert obeys(cloned)
    np.testing.assert_allclose(cloned["arm"][0], expected["arm"][0], atol=0.1)


def test_an_env_with_its_parts_in_another_order_is_not_taken_for_the_same():
    path = train(PPO, env={"id": Probe, "kwargs": {"actions": "hybrid"}}).result.last_checkpoint
    env = Probe()
    env.action_space = spaces.Dict(list(reversed(HYBRID.spaces.items())))
    with pytest.raises(InputError, match="the agent maps"):
        lightning_rl.evaluate(path, env=env)
