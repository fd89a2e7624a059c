"""What the adapter makes of a vector env, checked against single envs and plain arithmetic."""

import dataclasses
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from lightning_rl.data.collector import Collector
from lightning_rl.data.episodes import training_statistics
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.interface import inspect_env
from lightning_rl.envs.observations import ObservationCodec
from lightning_rl.envs.vectorize import make_training_envs
from lightning_rl.errors import InputError, RunError
from lightning_rl.nn.actor_critic import ActorCriticPolicy
from lightning_rl.nn.config import NetworkConfig
from lightning_rl.schema import parse
from tests.support import envs as tasks
from tests.support.devices import host_reads
from tests.support.runs import train
from tests.support.vector_envs import KINDS, MODES, Counter, HiddenPrize, vectorized

EXACT_KINDS = [kind for kind in KINDS if kind != "isaac"]


def collector(id, network=None, device="cpu", **env):
    config = parse(EnvConfig, {"id": id, "num_envs": 4, **env}, "env")
    interface, generator = inspect_env(config), torch.Generator(device).manual_seed(0)
    torch.manual_seed(0)
    spaces = interface.observation_space, interface.action_space
    policy = ActorCriticPolicy(*spaces, NetworkConfig(**(network or {}))).to(device)
    envs = make_training_envs(config, interface, 4, torch.device(device))
    return Collector(envs, policy, seed=0, indices=range(4), name=config.name, generator=generator)


def collect(kind, task, steps=12, network=None, **kwargs):
    source = collector(vectorized, network, kwargs={"kind": kind, "task": task, **kwargs})
    with closing(source.envs):
        return source.collect(steps), source.take_episodes()


@pytest.mark.parametrize("kind", EXACT_KINDS)
@pytest.mark.parametrize("name", ["discrete", "scalar", "doubles", "image", "tuple", "nested"])
def test_every_observation_space_is_encoded_as_for_a_single_env(kind, name, monkeypatch):
    shown, codec = set(), ObservationCodec(tasks.OBSERVATION_SPACES[name])

    class Noted(tasks.Sampled):
        def observe(self):
            observation = super().observe()
            shown.add((self.t, codec.encode(observation).tobytes()))
            return observation

    monkeypatch.setattr(tasks, "Noted", Noted, raising=False)
    rollout, _ = collect(kind, "Noted", observations=name)
    ages = rollout.flatten(rollout.episode_step).tolist()
    for later, rows in enumerate((rollout.observation, rollout.next_observation)):
        for age, row in zip(ages, rollout.flatten(rows).numpy(), strict=True):
            assert (age + later, row.tobytes()) in shown


@pytest.mark.parametrize("kind", ["numpy-next", "torch-same"])
@pytest.mark.parametrize("actions", tasks.ACTION_SPACES)
def test_the_env_receives_only_members_of_its_action_space(kind, actions):
    _, episodes = collect(kind, "Probe", actions=actions)  # which asserts so
    assert {episode.total for episode in episodes} == {3}


@pytest.mark.parametrize("kind", KINDS[:3])  # the others always reuse theirs
def test_an_env_that_reuses_its_array_gives_what_one_that_copies_does(kind):
    copying, reusing = (collect(kind, "Drift", 20, reuse_array=x)[0] for x in (False, True))
    assert copying.terminated.any()
    torch.testing.assert_close(dataclasses.asdict(copying), dataclasses.asdict(reusing))


@pytest.mark.parametrize("kind", KINDS)
def test_the_hidden_state_is_zero_only_at_an_episodes_start(kind):
    rollout, _ = collect(kind, "Drift", 30, {"kind": "gru", "hidden": [4]})
    assert torch.equal(rollout.state.abs().sum(-1) == 0, rollout.starts)
    assert rollout.starts[1:].any()


@pytest.mark.parametrize("kind", KINDS)
def test_masks_are_obeyed_and_a_truncated_episode_keeps_its_last_one(kind):
    rollout, _ = collect(kind, "Taxi-v4", limit=4)
    taxi = gym.make("Taxi-v4").unwrapped
    for shown, masks in [
        (rollout.observation, rollout.action_mask),
        (rollout.next_observation, rollout.next_action_mask),
    ]:
        expected = [taxi.action_mask(state) for state in rollout.flatten(shown).argmax(1).tolist()]
        np.testing.assert_array_equal(rollout.flatten(masks)[:, 0], expected)
    assert rollout.truncated.any()
    assert rollout.action_mask.gather(-1, rollout.action[..., None]).all()


class Alternates(gym.Env):
    """Allows the one action that it shows, and keeps its mask in `place`."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, place):
        self.place, self.t = place, 0
        parts = dict.fromkeys(self.observe()[0], gym.spaces.MultiBinary(2))
        self.observation_space = gym.spaces.Dict(parts)
        if place == "method":
            self.action_masks = lambda: self.observe()[0]["x"]

    def observe(self):
        mask = np.eye(2, dtype=np.int8)[self.t % 2]
        own = {"action_masks": mask}
        return {"x": mask} | (own if self.place == "observation" else {}), (
            own if self.place == "info" else {}
        )

    def reset(self, **kwargs):
        self.t = 0
        return self.observe()

    def step(self, action):
        self.t += 1
        observation, info = self.observe()
        return observation, 0.0, False, self.t == 3, info


@pytest.mark.parametrize("kind", ["numpy-same", "torch-same"])
@pytest.mark.parametrize("place", ["info", "observation"])
def test_a_same_step_reset_keeps_a_last_mask_of_another_convention(kind, place, monkeypatch):
    monkeypatch.setattr(tasks, "Alternates", Alternates, raising=False)
    rollout, _ = collect(kind, "Alternates", place=place)
    assert rollout.truncated.any()
    assert torch.equal(rollout.next_action_mask[:, :, 0], rollout.next_observation[..., -2:] == 1)


def test_a_mask_method_is_found_in_the_members_of_an_async_vector_env():
    source = collector(lambda num_envs: AsyncVectorEnv([partial(Alternates, "method")] * num_envs))
    with closing(source.envs):
        rollout = source.collect(3)
    assert torch.equal(rollout.action_mask[:, :, 0], rollout.observation == 1)


@pytest.mark.parametrize(
    ("actions", "mask", "allowed"),
    [
        ("multi_discrete", np.int8([0, 1, 0, 0, 1]), [1, 2]),
        ("multi_discrete", (np.int8([0, 1]), np.int8([0, 0, 1])), [1, 2]),
        ("multi_binary", np.int8([1, 0, 1]), [1, 0, 1]),
    ],
)
@pytest.mark.parametrize("mode", MODES)
def test_every_layout_of_mask_is_read_and_may_be_left_out_at_the_end(
    actions, mask, allowed, mode, monkeypatch
):
    class Masked(tasks.Probe):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": mask}

        def step(self, action):
            *result, _ = super().step(action)
            return *result, {} if result[2] else {"action_mask": mask}

    monkeypatch.setattr(tasks, "Masked", Masked, raising=False)
    rollout, _ = collect(f"numpy-{mode}", "Masked", actions=actions)
    assert rollout.flatten(rollout.action).unique(dim=0).tolist() == [allowed]
    assert rollout.next_action_mask.any(-1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_episode_metrics_are_those_of_the_envs_that_gave_them(kind, monkeypatch):
    class Reports(tasks.Drift):
        def step(self, action):
            *result, _ = super().step(action)
            is_long = result[2] and self.t > 9
            return *result, {"episode_metrics": {"long": float(self.t)}} if is_long else {}

    monkeypatch.setattr(tasks, "Reports", Reports, raising=False)
    _, episodes = collect(kind, "Reports", 40)
    long = [episode.length for episode in episodes if episode.length > 9]
    assert 0 < len(long) < len(episodes)
    assert [x.metrics["long"] for x in episodes if x.metrics] == long
    assert training_statistics(episodes)["long"] == pytest.approx(np.mean(long))


@pytest.mark.parametrize("kind", KINDS)
def test_whole_episodes_start_together_and_their_padding_is_not_counted(kind):
    source = collector(vectorized, kwargs={"kind": kind, "task": "Drift"})
    with closing(source.envs):
        rollouts = [source.collect_episodes() for _ in range(2)]
    lengths = [length for x in rollouts for length in x.valid.sum(0).tolist()]
    assert sorted(x.length for x in source.take_episodes()) == sorted(lengths)
    assert all(x.starts[0].all() and (x.done.sum(0) == 1).all() for x in rollouts)
    assert not torch.equal(*(x.observation[0] for x in rollouts))


@pytest.mark.parametrize("kind", ["numpy-same", "torch-next"])
def test_a_vector_reward_can_be_weighted(kind):
    kwargs = {"kind": kind, "task": "Probe", "objectives": 2}
    for reward, total in [([], (3, 0)), ({"reward_0": 2, "reward_1": 5}, (6,))]:
        source = collector(vectorized, kwargs=kwargs, reward=reward)
        source.collect(3)
        assert [episode.reward for episode in source.take_episodes()] == [total] * 4
    with pytest.raises(InputError, match=r"'speed' is not offered.*reward_0, reward_1"):
        collector(vectorized, kwargs=kwargs, reward="speed")


@pytest.mark.parametrize("kind", ["numpy-same", "torch-next"])
def test_observation_noise_has_its_size_and_a_step_leads_to_what_is_seen_next(kind):
    kwargs = {"kind": kind, "task": "OneState"}
    rollout = collector(vectorized, kwargs=kwargs, observation_noise=0.3).collect(200)
    assert rollout.observation.std() == pytest.approx(0.3, rel=0.1)
    assert torch.equal(rollout.observation[1:], rollout.next_observation[:-1])


def test_more_envs_than_one_pass_takes_are_given_their_own_actions(monkeypatch):
    def greedy():
        kwargs = {"kind": "torch-same", "task": "Taxi-v4"}
        source = collector(vectorized, {"kind": "gru", "hidden": [4]}, kwargs=kwargs)
        source._generator = None
        return dataclasses.asdict(source.collect(6))

    whole = greedy()
    monkeypatch.setattr("lightning_rl.data.collector._MOST_ENVS_A_PASS", 3)
    torch.testing.assert_close(greedy(), whole)


def test_an_env_that_does_not_reset_itself_is_given_the_time_limit():
    kwargs = {"kind": "torch-disabled", "task": "OneState"}
    rollout = collector(vectorized, kwargs=kwargs, max_episode_steps=2).collect(4)
    assert rollout.truncated[:, 0].tolist() == [False, True] * 2


@pytest.mark.parametrize("mode", MODES.values())
@pytest.mark.parametrize("way", ["async", "NumpyToTorch"])
def test_gymnasiums_other_vector_envs_and_wrappers_keep_the_final_observation(way, mode):
    def make(num_envs):
        if way == "async":
            return gym.vector.AsyncVectorEnv([tasks.Probe] * num_envs, autoreset_mode=mode)
        inner = SyncVectorEnv([tasks.Probe] * num_envs, autoreset_mode=mode)
        return gym.wrappers.vector.NumpyToTorch(inner)

    source = collector(make)
    with closing(source.envs):
        rollout = source.collect(8)
    assert rollout.next_observation[rollout.terminated].flatten().tolist() == [3] * 8


def test_an_env_with_no_final_observation_says_so_once_and_only_if_it_matters(caplog):
    collect("isaac", "Probe")
    assert not caplog.records
    source = collector(vectorized, kwargs={"kind": "isaac", "task": "OneState", "limit": 2})
    with closing(source.envs):
        for _ in range(3):
            source.collect(4)
    assert caplog.text.count("gives no final observation") == 1


@pytest.mark.parametrize(
    "env",
    [
        {"id": "lightning_rl/TorchCartPole-v0", "network": {"kind": "gru", "hidden": [4]}},
        {"id": "lightning_rl/TorchPendulum-v0", "observation_noise": 0.1},
        {"id": HiddenPrize},
    ],
    ids=["cartpole", "pendulum", "groups"],
)
def test_nothing_is_read_from_the_device_until_a_rollout_is_complete(env):
    source, counts = collector(**env), []
    step = source.envs.step
    with host_reads() as reads:
        source.envs.step = lambda *args: (counts.append(len(reads)), step(*args))[1]
        source.collect(30)
    assert counts == [0] * 30
    assert 0 < len(reads) < 10


@pytest.mark.parametrize("task", ["TorchCartPole", "TorchPendulum"])
def test_every_tensor_of_a_rollout_is_made_on_the_envs_device(task, monkeypatch):
    """A meta tensor has no values, and cannot be mixed with the CPU's."""
    source = collector(f"lightning_rl/{task}-v0")
    config = EnvConfig(id=f"lightning_rl/{task}-v0", num_envs=4)
    interface = inspect_env(config)
    monkeypatch.setattr(torch, "Generator", partial(lambda make, device: make(), torch.Generator))
    for module in ("collector", "recording"):
        monkeypatch.setattr(f"lightning_rl.data.{module}.is_finite", lambda array: True)
    envs = make_training_envs(config, interface, 4, torch.device("meta"))
    policy = source.policy.to("meta")
    rollout = Collector(envs, policy, seed=0, indices=range(4), name=task).collect(3)
    assert {x.device.type for x in vars(rollout).values() if torch.is_tensor(x)} == {"meta"}


@pytest.mark.gpu
def test_a_rollout_on_a_gpu_stays_there():
    rollout = collector("lightning_rl/TorchCartPole-v0", device="cuda").collect(50)
    assert rollout.observation.is_cuda
    assert rollout.terminated.any()


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("observation", lambda x: x[:, 0], r"observation has shape \[4\], not \[4, 1\]"),
        ("observation", lambda x: x[1:], r"observation has shape \[3, 1\].*num_envs"),
        ("observation", lambda x: x.long(), "observation has dtype torch.int64, not floats"),
        ("observation", lambda x: {"x": x}, "observation is a dict"),
        ("reward", lambda x: x[:, None], r"reward has shape \[4, 1\], not \[4\]"),
        ("reward", lambda x: 1.0, "reward is a float"),
        ("reward", lambda x: x.numpy(), "reward is a NumPy array, but observation is a tensor"),
        ("reward", lambda x: x.to("meta"), "reward is a tensor on device meta, but observation"),
        ("terminated", lambda x: x.float(), "terminated has dtype torch.float32, not bool"),
        ("truncated", lambda x: x.any(), r"truncated has shape \[\]"),
        ("info", lambda x: None, r"step\(\) must return five values"),
        ("info", lambda x: {"final_obs": x["final_obs"].T}, r"info\['final_obs'\] has shape"),
        ("info", lambda x: x | {"action_mask": torch.ones(4, 2)}, "info has an action_mask now"),
        ("info", lambda x: {"final_obs": np.full(4, None)}, r"info\['final_obs'\] is a NumPy"),
        ("info", lambda x: x | {"episode_metrics": torch.ones(4)}, r"info.* is a Tensor, not a"),
        (
            "info",
            lambda x: x | {"episode_metrics": {"a": torch.ones(4), "_a": torch.ones(3) > 0}},
            r"info\['episode_metrics'\]\['_a'\] has shape \[3\]",
        ),
    ],
)
def test_a_wrong_field_is_named_with_its_env_before_any_work(field, change, message):
    kwargs = {"spoil": lambda env, fields: {field: change(fields[field])}}
    with pytest.raises(InputError, match=f"^Counter: {message}"):
        inspect_env(EnvConfig(id=Counter, num_envs=4, kwargs=kwargs))


def test_objectives_that_come_before_envs_are_refused_with_the_right_shape():
    class Transposed(Counter):
        reward_space = gym.spaces.Box(0, 1, (2,))

    kwargs = {"spoil": lambda env, fields: {"reward": torch.ones(2, env.num_envs)}}
    with pytest.raises(InputError, match=r"reward has shape \[2, 4\], not \[4, 2\]"):
        inspect_env(EnvConfig(id=Transposed, num_envs=4, kwargs=kwargs))


class IgnoresMask(CartPoleVectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.DISABLED}  # noqa: RUF012


class KeepsArrays(Counter):
    def state_dict(self):
        return {"t": self.t.numpy()}

    def load_state_dict(self, saved):
        pass


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"id": lambda num_envs: Counter(3)}, "num_envs is 3, but it was built with num_envs=4"),
        ({"id": lambda num_envs, device: Counter(4, "meta")}, "observation is on device meta"),
        ({"id": lambda num_envs: tasks.Probe()}, "gave a Probe, not a gymnasium.vector.VectorEnv"),
        ({"id": lambda: Counter(4)}, "give it a num_envs parameter"),
        ({"id": Counter, "kwargs": {"num_envs": 4}}, "set env.num_envs"),
        ({"id": Counter, "kwargs": {"spoyl": 4}}, "did you mean 'spoil'"),
        ({"id": Counter, "vectorization": "subprocess"}, "subprocess is for single envs"),
        ({"id": Counter, "pixels": {}}, "env.pixels is for single envs"),
        ({"id": Counter, "wrappers": ["gymnasium.wrappers.ClipReward"]}, "wraps a single env"),
        ({"id": "Pendulum-v1", "vectorization": "native"}, "has no vector version"),
        ({"id": IgnoresMask}, r"reset\(\) ignores options\['reset_mask'\]"),
        ({"id": KeepsArrays}, r"state_dict\(\) may hold only tensors"),
    ],
)
def test_a_vector_env_that_cannot_be_used_as_configured_is_refused(env, message):
    with pytest.raises(InputError, match=message):
        inspect_env(parse(EnvConfig, {"num_envs": 4, **env}, "env"))


def test_a_single_env_with_an_optional_num_envs_is_still_single():
    assert not inspect_env(EnvConfig(id=lambda num_envs=1: tasks.Probe())).is_batched


def test_an_undeclared_reset_mode_is_inferred_from_the_steps(caplog):
    def make(num_envs, spoil=None):
        env = Counter(num_envs, spoil=spoil)
        del env.metadata
        return env

    rollout = collector(make).collect(6)
    assert rollout.valid.all()
    assert rollout.next_observation[:, 0, 0].tolist() == [1, 2, 3] * 2
    with pytest.raises(InputError, match=r"make: in env 0, it declares no autoreset_mode"):
        collector(make, kwargs={"spoil": lambda env, fields: {"info": {}}}).collect(6)
    assert "it is taken to reset on the next step" in caplog.text


@pytest.mark.parametrize("field", ["observation", "reward"])
def test_the_first_non_finite_value_is_named_with_its_env_and_step(field):
    def spoil(env, fields):
        if env.steps >= 5:
            fields[field][2] = torch.nan
        return fields

    source = collector(Counter, kwargs={"spoil": spoil})
    source.collect(2)
    with pytest.raises(RunError, match=rf"Counter \(env 2\) .* step 5: {field}"):
        source.collect(6)


def test_a_mask_that_allows_nothing_is_named_with_its_env():
    class Stuck(Counter):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": torch.ones(4, 2)}

    def spoil(env, fields):
        mask = torch.ones(4, 2)
        mask[1] = env.steps < 2
        return {"info": fields["info"] | {"action_mask": mask}}

    with pytest.raises(InputError, match="Stuck: in env 1, action_mask allows no action"):
        collector(Stuck, kwargs={"spoil": spoil}).collect(4)


def test_a_discrete_observation_outside_its_space_is_named():
    class Strays(Counter):
        single_observation_space = gym.spaces.Discrete(2)

        def reset(self, **kwargs):
            return super().reset(**kwargs)[0][:, 0].long(), {}

    kwargs = {"spoil": lambda env, fields: {"observation": env.t[:, 0].long(), "info": {}}}
    with pytest.raises(RunError, match=r"step 2: observation is not in Discrete\(2\)"):
        collector(Strays, kwargs=kwargs).collect(4)


def test_an_env_that_defaults_to_a_gpu_is_given_the_cpu_where_there_is_none(monkeypatch):
    def make(num_envs, device="cuda"):
        devices.append(device)
        return vectorized(num_envs, "torch-same", "Drift")

    devices = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    train(algorithm={"name": "a2c"}, env={"id": make}, total_steps=40)
    assert set(devices) == {"cpu"}


def test_a_rollout_of_nothing_but_resets_takes_no_gradient_step():
    env = {"id": vectorized, "num_envs": 2, "kwargs": {"kind": "numpy-next", "task": "Probe"}}
    run = train(algorithm={"name": "a2c", "rollout_steps": 1}, env=env, total_steps=18)
    assert run.algorithm.global_step == 9 < len(run.rollouts)
