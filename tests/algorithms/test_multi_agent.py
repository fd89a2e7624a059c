"""Independent PPO and MAPPO on PettingZoo and VMAS envs."""

import imageio.v2 as imageio
import numpy as np
import pytest
import torch

import lightning_rl
from lightning_rl import InputError
from lightning_rl.algorithms import MAPPO
from lightning_rl.core.on_policy.batch import Batch
from lightning_rl.core.ranks import Ranks
from lightning_rl.data.agents import by_agent
from lightning_rl.nn.normalization import RunningNormalizer
from tests.support.processes import on_two_ranks
from tests.support.runs import differing, train
from tests.support.teams import Crew, Shifts

FAST = {"lr": 0.02, "lr_schedule": "linear", "rollout_steps": 10, "epochs": 4}
GRU = {"kind": "gru", "hidden": [8]}


def on(env, name="mappo", steps=80, **kwargs):
    id = env if ":" in env else f"tests.support.teams:{env}"
    return {
        "algorithm": {"name": name, **FAST},
        "env": {"id": id, "num_envs": 4, "kwargs": kwargs},
        "network": {"hidden": [16]},
        "total_steps": steps,
    }


def values(run, rollout):
    seen = rollout.observation, rollout.state, rollout.critic_observation
    with torch.no_grad():
        return run.algorithm.policy.value(*(x.flatten(0, 1) for x in seen if x is not None))


def play(agent, env, seed):
    """Each agent's rewards in one episode, played as PettingZoo's own examples do."""
    (observations, infos), earned = env.reset(seed=seed), {}
    agent.reset()
    while env.agents:
        masks = {x: info["action_mask"] for x, info in infos.items() if info}
        actions = agent.act(observations, action_mask=masks or None)
        assert actions.keys() == observations.keys()
        observations, rewards, _, _, infos = env.step({x: actions[x] for x in env.agents})
        for name, reward in rewards.items():
            earned.setdefault(name, []).append(reward)
    return earned


@pytest.mark.parametrize("tidy", [True, False])
def test_agents_come_and_go_and_an_env_step_counts_once(tidy):
    run = train(on("Shifts", "ppo", tidy=tidy), env={"info_keys": ["hours"]})
    steps = by_agent(run.rollouts[0], run.algorithm.interface.team)
    cut, late, early = (steps.reward[:5, 0, i].tolist() for i in range(3))
    assert (early, cut, late) == ([1, 1, 0, 0, 0], [2, 2, 2, 0, 0], [0, 0, 3, 3, 3])
    assert torch.equal(steps.valid, steps.reward > 0)
    assert steps.terminated[:5, 0].nonzero().tolist() == [[1, 2], [4, 1]]
    assert steps.truncated[:5, 0].nonzero().tolist() == [[2, 0]]
    assert steps.episode_step[2:5, 0, 1].tolist() == [0, 1, 2]
    assert (run.result.env_steps, len(run.rollouts), run.result.fast_path) == (80, 2, "native")
    logged = run.reports[-1][1]
    assert logged["train/return"] == pytest.approx((2 + 6 + 9) / 3)
    assert (logged["train/length"], logged["train/hours"]) == (5, 5)


@pytest.mark.parametrize("name", ["ppo", "mappo"])
def test_a_termination_ends_an_agents_return_and_a_truncation_does_not(name):
    config = on("Shifts", name, 1200)
    run = train(config, algorithm={"gamma": 0.5, "normalize_rewards": False})
    cut, late, early = values(run, run.rollouts[-1])[:20:4].T.tolist()
    assert early[:2] == pytest.approx([1.5, 1], abs=0.1)
    assert late[2:] == pytest.approx([5.25, 4.5, 3], abs=0.1)
    after = cut[3]  # its last observation, which no target ever trains
    assert abs(after) > 0.5
    assert cut[:3] == pytest.approx([3.5 + after / 8, 3 + after / 4, 2 + after / 2], abs=0.1)


def test_a_time_limit_bootstraps_every_agent_that_is_playing():
    settings = {"gamma": 0.5, "normalize_rewards": False, "normalize_values": False}
    run = train(on("Shifts", steps=40), env={"max_episode_steps": 2}, algorithm=settings)
    rollout = run.rollouts[0]
    cut, _, early = run.algorithm.estimate(rollout).target.view(10, 4, 3)[1, 0].tolist()
    after = run.algorithm.policy.value(rollout.next_observation[1], rollout.state[1])[0, 0].item()
    assert (cut, early) == pytest.approx((2 + 0.5 * after, 1))
    assert run.reports[-1][1]["train/return_cut_late_early"] == 2


@pytest.mark.parametrize(
    ("name", "kwargs", "sections"),
    [
        ("ppo", {"masks": "info", "pilot_wage": 1000}, {}),
        ("mappo", {"pilot_wage": 1000, "offset": 500}, {}),
        ("mappo", {"hidden": True}, {"network": GRU}),
    ],
)
def test_groups_with_their_own_spaces_masks_units_and_memories_learn(name, kwargs, sections):
    run = train(on("Crew", name, 1600, **kwargs), sections, eval={"episodes": 4})
    wage, agent = kwargs.get("pilot_wage", 1), run.agent
    assert run.reports[-1][1]["eval/return_pilot"] == 4 * wage
    for seed in range(8):
        earned = play(agent, Crew(**kwargs), seed)
        assert (earned["pilot"], earned["picker_0"]) == ([wage] * 4, [1] * 5)
        assert set(earned["picker_1"]) == {1}


@pytest.mark.parametrize(
    ("name", "state", "settings", "knows"),
    [
        ("ppo", True, {}, False),
        ("mappo", True, {}, True),
        ("mappo", False, {}, True),
        ("mappo", True, {"critic_input": "observations"}, False),
    ],
)
def test_only_a_centralised_critic_knows_what_its_agent_cannot_see(name, state, settings, knows):
    settings = {"normalize_rewards": False, **settings}
    run = train(on("Secret", name, 800, state=state), algorithm=settings)
    rollout = run.rollouts[-1]
    error = values(run, rollout)[:, 0] - rollout.reward.flatten()
    assert (error.abs().mean() < 0.5) == knows


def test_a_state_that_needs_agents_is_the_last_one_at_a_time_limit(caplog):
    (rollout,) = train(on("Roll", steps=40)).rollouts
    assert rollout.critic_observation[:4, 0, 0].tolist() == [0, 1, 2, 0]
    assert rollout.next_critic_observation[:4, 0, 0].tolist() == [1, 2, 2, 1]
    assert caplog.text.count("no usable state()") == 1


@pytest.mark.parametrize("agent_id", [True, False])
def test_agents_that_see_the_same_act_apart_only_with_an_id(agent_id):
    run = train(on("Secret", steps=800, state=True), algorithm={"agent_id": agent_id})
    actions = run.agent.act({0: [0.0], 1: [0.0]})
    assert actions == {0: 0, 1: 1} if agent_id else actions[0] == actions[1]


def test_an_absent_agents_actions_have_no_part_in_the_loss():
    class Scrambled(MAPPO):
        def training_step(self, rollout):
            absent = ~by_agent(rollout, self.interface.team).valid
            rollout.action = torch.where(absent, 1 - rollout.action, rollout.action)
            super().training_step(rollout)

    config = on("Shifts") | {"fast_path": False}
    scrambled = config | {"algorithm": {"class_path": Scrambled, **FAST}}
    assert differing(train(config).weights, train(scrambled).weights) == []


def test_a_recurrent_team_replays_its_steps_as_it_took_them():
    run = train(on("Crew", "ppo", hidden=True), network=GRU, algorithm={"lr": 1e-30})
    policy, rollout = run.algorithm.policy, run.rollouts[1]
    steps = rollout.observation, rollout.action, rollout.action_mask
    replayed = policy.score(*steps, rollout.state[0], rollout.starts).value
    valid = by_agent(rollout, policy.team).valid
    torch.testing.assert_close(replayed[valid], values(run, rollout).view_as(valid)[valid])


def test_advantages_and_values_are_standardised_within_each_group():
    x = torch.randn(40, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 2, 500])
    valid = torch.arange(120).view(40, 3) % 7 > 0
    normalizer = RunningNormalizer.by_group([2, 1])
    for rows in (slice(10), slice(10, None)):
        normalizer.update(x[rows], valid=valid[rows])
    batch = Batch(x, x, None, x, x, x, x, x, valid.float(), groups=(2, 1))
    batch = batch.normalized(1, Ranks(), normalize_advantages=True)
    for group in (slice(2), slice(2, 3)):
        own = x[:, group][valid[:, group]]
        expected = (own - own.mean()) / own.std(correction=0)
        for found in (normalizer.standardize(x), batch.advantage):
            torch.testing.assert_close(found[:, group][valid[:, group]], expected)
        assert batch.weight[:, group].sum() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("devices", "sections"),
    [(1, {"network": GRU}), (1, {"env": {"vectorization": "subprocess", "workers": 2}}), (2, {})],
)
def test_a_stopped_team_resumes_exactly_in_mid_episode(devices, sections, caplog):
    own = {"algorithm": {"rollout_steps": 7, "batch_size": 14}, "trainer": {"devices": devices}}
    config = on("Crew", steps=112, offset=100, pilot_wage=100), sections, own

    def one_rank():
        whole = train(*config)
        train(*config, checkpoint={"dir": "stopped"}, stop_at=56)
        assert differing(train(resume="stopped").weights, whole.weights) == []
        assert differing(whole.weights, whole.initial)
        return whole.weights

    ranks = on_two_ranks(one_rank) if devices == 2 else [one_rank()]
    assert differing(ranks[0], ranks[-1]) == []
    assert "fresh episodes" not in caplog.text


def test_the_fast_path_trains_a_team_as_eager_code_does():
    fast, eager = (train(on("Crew"), fast_path=x) for x in (True, False))
    assert fast.result.fast_path == "native"
    torch.testing.assert_close(fast.weights, eager.weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "sections",
    [
        {"algorithm": {"whole_episodes": True, "weighting": "episodes", "histograms": True}},
        {"algorithm": {"critic_lr": 0.01, "value_clip": 0.2, "max_kl": 0.1, "warmup_steps": 1}},
        {"trainer": {"precision": "bf16-true"}},
        {"trainer": {"precision": "64-true"}},
        pytest.param({"trainer": {"accelerator": "cuda"}}, marks=pytest.mark.gpu),
    ],
)
def test_ppos_other_settings_apply_to_a_team(sections):
    run = train(on("Crew", offset=100), sections, fast_path="trainer" in sections)
    assert {name for name, _ in run.algorithm.named_parameters()} <= set(
        differing(run.weights, {x: y.to(run.weights[x]) for x, y in run.initial.items()})
    )
    assert play(run.agent, Crew(offset=100), 0)


def test_an_agent_that_is_not_named_keeps_its_memory_until_it_is_reset():
    agent = train(on("Crew", masks="info"), network=GRU).agent
    first, second, third = (agent.act({"pilot": [1.0]})["pilot"] for _ in range(3))
    assert not np.array_equal(first, second)
    agent.reset()
    agent.act({"pilot": [1.0], "picker_0": [-1.0]})
    assert agent.act({"picker_1": [1.0]}).keys() == {"picker_1"}
    assert np.array_equal(agent.act({"pilot": [1.0]})["pilot"], second)
    agent.reset(agents=["picker_0"])
    assert np.array_equal(agent.act({"pilot": [1.0]})["pilot"], third)
    agent.reset(agents=["pilot"])
    assert np.array_equal(agent.act({"pilot": [1.0]})["pilot"], first)
    with pytest.raises(InputError, match=r"unknown agent 'pilots' \(did you mean 'pilot'"):
        agent.act({"pilots": [1.0]})
    with pytest.raises(InputError, match="a dict by agent"):
        agent.act([1.0])


def test_an_exported_team_acts_as_the_loaded_one():
    onnxruntime = pytest.importorskip("onnxruntime")
    run = train(on("Crew", masks="info", offset=100), network=GRU)
    owners = np.array(lightning_rl.export(run.result.last_checkpoint, "team.onnx")["state_owners"])
    session, agent = onnxruntime.InferenceSession("team.onnx"), run.agent
    random, state = np.random.default_rng(0), np.zeros((5, agent.policy.state_size), np.float32)
    for _ in range(3):
        state[:, owners == "picker_0"] = 0  # as if it joined anew at each step
        agent.reset(agents=["picker_0"])
        seen = {x: np.float32(random.normal(100, 1, (5, 1))) for x in Crew().possible_agents}
        masks = {x: 1 - np.eye(3, dtype="i1")[random.choice(3, 5)] for x in seen if x != "pilot"}
        inputs = {f"observation.{name}": x for name, x in seen.items()}
        inputs |= {f"action_mask.{name}": x for name, x in masks.items()}
        *actions, state = session.run(
            [*(f"action.{name}" for name in seen), "next_state"], inputs | {"state": state}
        )
        rows = [[{x: one[x][i] for x in one} for i in range(5)] for one in (seen, masks)]
        expected = agent.act_batch(rows[0], action_masks=rows[1])
        for name, action in zip(seen, actions, strict=True):
            np.testing.assert_allclose(action, [x[name] for x in expected], atol=1e-4)


def test_a_team_is_evaluated_on_a_config_or_an_instance_and_recorded():
    path = train(on("Shifts")).result.last_checkpoint
    result = lightning_rl.evaluate(path, episodes=2, video="team.gif")
    assert result.return_mean == pytest.approx(17 / 3)
    assert len(imageio.mimread("team.gif")) == 6
    env = Shifts()
    env.wage = 3.0
    assert lightning_rl.evaluate(path, env=env, episodes=2).return_mean == pytest.approx(17)
    with pytest.raises(InputError, match="the agent maps"):
        lightning_rl.evaluate(path, env=Crew())


def test_wrappers_and_schedules_reach_the_parallel_env():
    env = {"wrappers": ["tests.support.teams:Doubled"], "schedule": {"wage": [[0, 3.0]]}}
    run = train(on("wrapped_shifts"), env=env)
    assert run.reports[-1][1]["train/return"] == pytest.approx(2 * 17)


def test_pay_for_a_step_that_was_not_played_is_counted_and_warned_of(caplog):
    run = train(on("Broken", fault="tip"))
    assert run.reports[-1][1]["train/return"] == pytest.approx((17 + 2 * 3) / 3)
    assert caplog.text.count("gave a reward to 'late' for a step that it did not play") == 1


@pytest.mark.parametrize(
    ("config", "sections", "message"),
    [
        (on("mpe2.simple_spread_v4:env"), {}, r"turn-based .*\(AECEnv\).* MAPPO .*use ppo"),
        (on("Shifts") | {"algorithm": {"name": "dqn"}}, {}, "multi-agent env, which DQN cannot"),
        (on("Shifts", "lexicographic_ppo"), {}, "multi-agent env, which LexicographicPPO"),
        (on("Shifts"), {"algorithm": {"critic_input": "state"}}, r"needs a state\(\) method"),
        (on("Shifts"), {"network": {"kind": "spiking"}}, "spiking cannot be trained on a multi"),
        (on("Shifts"), {"env": {"observation_noise": 0.1}}, "observation_noise is for envs with"),
        (on("Shifts"), {"env": {"wrappers": ["gymnasium.wrappers:ClipReward"]}}, "ParallelEnv"),
        (on("Broken", fault="nobody"), {}, "possible_agents must list"),
        (on("Broken", fault="space"), {}, "agent 'cut': the action space Text"),
        (on("Broken", fault="four"), {}, r"step\(\) must return observations, rewards"),
        (on("Broken", fault="stranger"), {}, "'ghost' is not in possible_agents"),
        (on("Broken", fault="unseen"), {}, "'cut' is in agents, but has no observation"),
        (on("Broken", fault="reward"), {}, r"the reward of 'cut' is \[1, 2\]"),
        (on("Broken", fault="observation"), {}, r"\['cut'\].*9 is not in Discrete"),
    ],
)
def test_what_cannot_work_is_refused_by_name(config, sections, message):
    with pytest.raises(InputError, match=message):
        train(config, sections)


@pytest.mark.parametrize(("name", "continuous"), [("mappo", True), ("ppo", False)])
def test_vmas_agents_act_apart_in_groups(name, continuous):
    kwargs = {"scenario": "simple_adversary", "max_steps": 4, "continuous_actions": continuous}
    env = {"vmas_agents": "separate"} if name == "ppo" else {}
    run = train(on("vmas:make_env", name, 40, **kwargs), env=env)
    steps = by_agent(run.rollouts[0], run.algorithm.interface.team)
    assert steps.episode_step[:, 0, 0].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert torch.equal(steps.truncated, steps.episode_step == 3)
    returns, logged = steps.reward[:8].sum(0).mean(0).numpy() / 2, run.reports[-1][1]
    assert logged["train/return_agent"] == pytest.approx(returns[:2].mean(), rel=1e-4)
    assert logged["train/return_adversary"] == pytest.approx(returns[2], rel=1e-4)
    assert (steps.reward[..., 2] < 0).all()  # VMAS pays it minus its distance from the goal
    assert logged["train/return"] == pytest.approx(returns.mean(), rel=1e-4)
    assert run.agent.act({"adversary_0": np.zeros(8)}).keys() == {"adversary_0"}


def test_a_team_warns_of_no_mask_only_for_an_agent_that_could_have_one(caplog):
    agent = train(on("Crew", masks="info")).agent
    agent.act({"pilot": [1.0]})
    assert "was given none" not in caplog.text
    agent.act({"picker_0": [1.0]}, action_mask={})
    assert "was given none" in caplog.text
