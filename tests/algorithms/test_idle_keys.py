"""A key that the other settings leave unread draws one warning, and one that is read draws none."""

import pytest

import lightning_rl
from tests.support.runs import QUIET, differing, snapshot

PPO = "algorithm.name=ppo algorithm.rollout_steps=4 algorithm.batch_size=8"
DQN = "algorithm.name=dqn algorithm.learning_starts=8 algorithm.batch_size=8"
SWINGING = f"{PPO} env.id=Pendulum-v1"
FEDERATED = f"{DQN} algorithm.federation.clients=2 algorithm.federation.every_steps=8"
SPIKING = "network.kind=spiking"
OWN_BODY = "network.class_path=torch.nn.LayerNorm"
CRITICS = "env.id=Pendulum-v1 algorithm.learning_starts=8 algorithm.batch_size=8"
SAC, TD3 = f"algorithm.name=sac {CRITICS}", f"algorithm.name=td3 {CRITICS}"
BRANCHING = DQN.replace("dqn", "branching_dqn")

# The run, the key that it leaves unread, and what makes that key count.
CASES = [
    (PPO, "network.spiking={beta: 0.9}", SPIKING),
    (f"{PPO} {SPIKING}", "network.spiking.target_rate=0.9", "network.spiking.rate_weight=1"),
    (PPO, "network.readout.beta=0.5", "network.readout.kind=leaky"),
    (PPO, "env.workers=1", "env.vectorization=subprocess"),
    (f"{PPO} algorithm.optimizer=sgd", "algorithm.betas=[0.5,0.5]", "algorithm.optimizer=adam"),
    (PPO, "algorithm.tanh_mean=true", "env.id=Pendulum-v1"),
    (f"{SWINGING} algorithm.sigma=0.5", "algorithm.initial_sigma=2", "algorithm.sigma=learned"),
    (f"{DQN} env.id=lightning_rl/BitFlipping-v0", "algorithm.her_ratio=0.1", "algorithm.her=true"),
    (DQN, "algorithm.priority_exponent=1", "algorithm.prioritized=true"),
    (DQN, "algorithm.noisy_sigma=1", "algorithm.variant=noisy"),
    (DQN, "algorithm.members=2", "algorithm.variant=phe"),
    (f"{DQN} algorithm.variant=phe", "algorithm.prior_scale=1", "algorithm.variant=bootstrapped"),
    (DQN, "algorithm.sgld_s=1", "algorithm.variant=langevin"),
    (
        f"{DQN} algorithm.variant=noisy",
        "algorithm.epsilon_steps=1",
        "algorithm.epsilon_greedy=true",
    ),
    (FEDERATED, "algorithm.members=2", "algorithm.variant=bootstrapped"),
    (FEDERATED, "algorithm.federation.base=4", "algorithm.federation.sync=exponential"),
    (FEDERATED, "algorithm.federation.threshold=0", "algorithm.federation.sync=determinant"),
    (
        f"{DQN} algorithm.federation.clients=2 algorithm.federation.sync=never",
        "algorithm.federation.weighting=score",
        "algorithm.federation.sync=periodic",
    ),
    (PPO, "env.workers=2", "eval.env.vectorization=subprocess"),
    (f"{PPO} {OWN_BODY}", "network.activation=relu", "network.class_path=null"),
    (f"{PPO} {OWN_BODY}", "network.kind=gru", "network.class_path=null"),
    (f"{PPO} {SPIKING} {OWN_BODY}", "network.spiking.beta=0.9", "network.class_path=null"),
    (
        f"{SAC} {OWN_BODY} network.critic_hidden=[8]",
        "network.hidden=[4]",
        "network.critic_hidden=null",
    ),
    (
        "algorithm.name=a2c algorithm.whole_episodes=true",
        "algorithm.rollout_steps=3",
        "algorithm.whole_episodes=false",
    ),
    (
        f"{SAC} algorithm.learn_temperature=false",
        "algorithm.target_entropy=-3",
        "algorithm.learn_temperature=true",
    ),
    (
        f"{TD3} algorithm.target_noise=0",
        "algorithm.target_noise_clip=0",
        "algorithm.target_noise=1",
    ),
    (BRANCHING, "algorithm.bins=5", "env.id=Pendulum-v1"),
]


def weights(run, *overrides):
    small = ["env.id=CartPole-v1", "env.num_envs=2", "total_steps=48"]
    if OWN_BODY not in run:
        small.append("network.hidden=[8]")
    result = lightning_rl.fit(QUIET, [*small, "fast_path=false", *run.split(), *overrides])
    return snapshot(lightning_rl.load(result.last_checkpoint, allow_imports=True).policy)


@pytest.mark.parametrize(("run", "setting", "remedy"), CASES, ids=[case[1] for case in CASES])
def test_only_an_unread_key_is_warned_of(run, setting, remedy, caplog):
    plain = weights(run)
    weights(run, setting, remedy)
    assert "has no effect" not in caplog.text
    assert not differing(weights(run, setting), plain)
    assert caplog.text.count(f"{setting.partition('=')[0]} has no effect") == 1


@pytest.mark.parametrize(("steps", "is_warned"), [(8, False), (100, True)])
def test_a_run_that_ends_before_learning_starts_is_warned_of(steps, is_warned, caplog):
    weights(DQN, f"algorithm.learning_starts={steps}")
    assert ("leaves no time to learn" in caplog.text) == is_warned


def test_evaluate_warns_of_an_override_that_is_for_training(caplog):
    run = lightning_rl.fit(QUIET, [*PPO.split(), "env.id=CartPole-v1", "total_steps=8"])
    lightning_rl.evaluate(run, ["seed=1", "eval.greedy=false"], episodes=1)
    assert "has no effect" not in caplog.text
    lightning_rl.evaluate(run, ["total_steps=5", "trainer.precision=64-true"], episodes=1)
    warned = [x.split()[0] for x in caplog.messages if "no effect" in x]
    assert warned == ["total_steps", "trainer.precision"]
