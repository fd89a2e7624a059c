from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from scipy import stats

import lightning_rl
from lightning_rl import InputError
from lightning_rl.data.checkpoint import (
    policy_checkpoint,
    read_checkpoint,
    write_checkpoint,
)
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.nn.continuous import SquashedGaussianPolicy
from lightning_rl.nn.stack import StatefulLayer
from tests.support.cases import every_case
from tests.support.envs import ACTION_SPACES, OBSERVATION_SPACES, Drift
from tests.support.runs import train


def scrambled(checkpoint):
    """Random weights: after a short run, a policy may take one action whatever it sees."""
    generator = torch.Generator().manual_seed(0)
    policy = lightning_rl.load(checkpoint, allow_imports=True).policy
    saved = read_checkpoint(checkpoint)
    for name, weight in policy.named_parameters(prefix="policy"):
        if weight.ndim > 1 and "bias" not in name:
            spread = 2 * (len(weight) / weight.numel()) ** 0.5
            saved["state_dict"][name].normal_(0, spread, generator=generator)
    write_checkpoint(saved, Path("scrambled.ckpt"))
    return "scrambled.ckpt"


def untrained(observations, actions, masked=False, **network):
    torch.manual_seed(0)
    policy = ActorCriticPolicy(observations, actions, NetworkConfig(hidden=[16], **network))
    policy.expects_mask = masked
    write_checkpoint(policy_checkpoint(policy, {}), Path("untrained.ckpt"))
    return scrambled("untrained.ckpt")


def exported(checkpoint):
    path = lightning_rl.export(checkpoint, "policy.onnx")["path"]
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def named(value, name="observation"):
    if isinstance(value, dict | tuple):
        fields = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: x for key, field in fields for k, x in named(field, f"{name}.{key}").items()}
    return {name: value}


def assert_same_actions(checkpoint, session, episodes, masks=None):
    """The agent plays `episodes` one by one, and onnxruntime in batches of all and of one."""
    agent = lightning_rl.load(checkpoint)
    space, expected = agent.policy.observations.space, []
    for i, episode in enumerate(episodes):
        agent.reset()
        mask = None if masks is None else masks[i]
        expected.append([agent.act(observation, action_mask=mask) for observation in episode])
    expected = np.array(expected)
    assert len(np.unique(expected.reshape(len(episodes) * len(episodes[0]), -1), axis=0)) > 1

    sizes = {port.name: port.shape[-1] for port in session.get_inputs()}
    for batch in (len(episodes), 1):
        feed = {} if masks is None else {"action_mask": masks[:batch]}
        if "state" in sizes:
            feed["state"] = np.zeros((batch, sizes["state"]), np.float32)
        for t, observations in enumerate(zip(*episodes[:batch], strict=True)):
            feed |= named(concatenate(space, observations, create_empty_array(space, batch)))
            action, *state = session.run(None, feed)
            feed |= zip(["state"], state, strict=False)
            assert all(np.array(row) in agent.policy.actions.space for row in action)
            np.testing.assert_allclose(action, expected[:batch, t], atol=1e-4, strict=True)


def samples(space, episodes=12, steps=1):
    space.seed(0)
    return [[space.sample() for _ in range(steps)] for _ in range(episodes)]


SAME_NETWORK_AS_ANOTHER = ("a2c", "ppo-whole-episodes", "ppo-bonus", "ppo-cost-limit", "dqn-bonus")
SAME_NETWORK_AS_ANOTHER += ("dqn-langevin", "dqn-phe", "dqn-double-federated")


@every_case(lambda case: case.id not in SAME_NETWORK_AS_ANOTHER, offline=True)
def test_onnxruntime_picks_the_loaded_agents_actions(case):
    run = train(case.on(Drift, offset=3.0))
    checkpoint = scrambled(run.result.last_checkpoint)
    session = exported(checkpoint)
    episodes = np.random.default_rng(0).normal(0, 4, (8, 20, 2)).astype(np.float32)
    assert_same_actions(checkpoint, session, episodes)
    layers = run.algorithm.policy.acting_layers()
    remembers = any(isinstance(layer, StatefulLayer) and layer.state_size for layer in layers)
    assert ("state" in [port.name for port in session.get_inputs()]) == remembers


def test_sets_graphs_and_text_are_given_padded_and_the_padding_is_ignored():
    space = OBSERVATION_SPACES["padded"]
    checkpoint = untrained(space, ACTION_SPACES["box"])
    observations = [episode[0] for episode in samples(space)]

    def fields(observation):
        items, roads = observation["items"], observation["roads"]
        return {
            "body": observation["body"],
            "items.num_items": len(items),
            **{f"items.items.{key}": [item[key] for item in items] for key in ("at", "kind")},
            "mission": [ord(x) for x in observation["mission"].ljust(9, "\0")],
            "roads.num_nodes": len(roads.nodes),
            "roads.num_edges": 0 if roads.edges is None else len(roads.edges),
            **{f"roads.{key}": x for key, x in roads._asdict().items() if x is not None},
        }

    ports = lightning_rl.export(checkpoint, "policy.onnx")["inputs"]
    feed = {x["name"]: np.full((len(observations), *x["shape"]), 99, x["dtype"]) for x in ports}
    for row, observation in enumerate(observations):
        for name, value in fields(observation).items():
            feed[f"observation.{name}"][(row, *map(slice, np.shape(value)))] = value
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, feed)
    expected = lightning_rl.load(checkpoint).act_batch(observations)
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_a_table_of_one_hot_states_is_exported():
    run = train(env="FrozenLake-v1", total_steps=8, algorithm={"name": "dqn", "one_hot": True})
    checkpoint = scrambled(run.result.last_checkpoint)
    assert_same_actions(checkpoint, exported(checkpoint), [[state] for state in range(16)])


def test_normalisation_is_inside_the_file():
    config = {"algorithm": "ppo", "env": {"id": Drift, "kwargs": {"offset": 1e3, "actions": "box"}}}
    run = train(config, total_steps=1, network={"normalize_observations": True, "hidden": [8]})
    checkpoint = scrambled(run.result.last_checkpoint)
    episodes = np.random.default_rng(0).normal(1e3, 3, (12, 1, 2)).astype(np.float32)
    assert_same_actions(checkpoint, exported(checkpoint), episodes)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        ("discrete", spaces.Box(0, 900, (2, 2), np.int16)),
        ("scalar", spaces.Box(0.1, 0.7, (), np.float64)),
        ("doubles", ACTION_SPACES["multi_binary"]),
        ("image", ACTION_SPACES["unbounded"]),
        ("tuple", ACTION_SPACES["multi_discrete"]),
        ("nested", ACTION_SPACES["box"]),
    ],
)
def test_raw_observations_of_any_space_give_members_of_any_action_space(observations, actions):
    space = OBSERVATION_SPACES[observations]
    checkpoint = untrained(space, actions)
    assert_same_actions(checkpoint, exported(checkpoint), samples(space))


def test_agent_trained_with_masks_takes_the_envs_own_mask():
    checkpoint = train({"algorithm": "a2c", "env": "Taxi-v4"}, total_steps=1).result.last_checkpoint
    env = gym.make("Taxi-v4")
    states, infos = zip(*(env.reset(seed=seed) for seed in range(30)), strict=True)
    masks = np.array([info["action_mask"] for info in infos])
    assert_same_actions(checkpoint, exported(checkpoint), [[x] for x in states], masks)


def test_mask_over_dimensions_of_different_sizes_is_obeyed():
    space = spaces.Box(-1, 1, (2,))
    checkpoint = untrained(space, ACTION_SPACES["multi_discrete"], masked=True)
    masks = np.int8([[1, 0, 0, 0, 1], [0, 1, 1, 0, 0], [0, 1, 0, 1, 0]])
    feed = {"observation": np.ones((3, 2), np.float32), "action_mask": masks}
    assert exported(checkpoint).run(None, feed)[0].tolist() == [[-1, 6], [0, 4], [0, 5]]
    assert str(Path(lightning_rl.__file__).parent).encode() not in Path("policy.onnx").read_bytes()


def test_network_that_branches_on_its_input_is_refused_and_an_older_file_is_kept():
    Path("own.py").write_text(
        "import torch\n"
        "class Branching(torch.nn.Identity):\n"
        "    def forward(self, x):\n"
        "        return x if x.sum() > 0 else -x\n"
    )
    space = spaces.Box(-1, 1, (2,))
    checkpoint = untrained(space, space, class_path="own.py:Branching")
    Path("policy.onnx").write_text("older")
    with pytest.raises(InputError, match=r"cannot be exported to ONNX: .*data-dependent"):
        lightning_rl.export(checkpoint, "policy.onnx")
    assert Path("policy.onnx").read_text() == "older"


@pytest.mark.parametrize(
    ("kind", "actions"),
    [
        (ActorCriticPolicy, spaces.Discrete(3)),
        (ActorCriticPolicy, spaces.Box(-4, 4, (1,))),
        (SquashedGaussianPolicy, spaces.Box(-4, 4, (1,))),
    ],
    ids=["masked", "gaussian", "squashed"],
)
def test_an_agent_that_scored_better_sampled_is_exported_sampling(kind, actions):
    torch.manual_seed(0)
    policy, count = kind(spaces.Box(-1, 1, (2,)), actions, NetworkConfig(hidden=[4])), 4000
    policy.acts_greedily, policy.expects_mask = False, actions == spaces.Discrete(3)
    write_checkpoint(policy_checkpoint(policy, {}), Path("sampled.ckpt"))
    feed = {"observation": np.ones((count, 2), np.float32)}
    if policy.expects_mask:
        feed["action_mask"] = np.tile(np.int8([1, 0, 1]), (count, 1))
    agent = lightning_rl.load(scrambled("sampled.ckpt"))
    agent.reset(seed=0)
    onnxruntime.set_seed(0)
    expected = agent.act_batch(feed["observation"], action_masks=feed.get("action_mask"))
    session = exported("scrambled.ckpt")
    first, second = (session.run(None, feed)[0] for _ in range(2))
    assert not np.array_equal(first, second)
    assert stats.ks_2samp(first.ravel(), expected.ravel()).statistic < 0.04
    if policy.expects_mask:
        assert set(first) == {0, 2}
        lightning_rl.export("scrambled.ckpt", "g.onnx", "onnx", ["eval.greedy=true"])
        assert len(set(onnxruntime.InferenceSession("g.onnx").run(None, feed)[0])) == 1
