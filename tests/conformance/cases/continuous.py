from dataclasses import replace

from tests.support.cases import Case

SMALL = {"hidden": [16]}
FAST = {
    "lr": 0.02,
    "lr_schedule": "linear",
    "tau": 0.5,
    "batch_size": 16,
    "rollout_steps": 8,
    "updates_per_rollout": 3,  # odd, so that TD3's delay runs across rollouts and checkpoints
    "learning_starts": 32,
    "buffer_size": 1000,
}
LEARNING = {"algorithm": {"updates_per_rollout": 12, "batch_size": 32}}


def case(name, **settings):
    config = {"algorithm": {"name": name, **FAST, **settings}, "network": SMALL}
    return Case(name, config, actions=("box",), learning=LEARNING, learning_steps=800)


CASES = [
    case("sac", initial_temperature=0.01),
    case("td3", exploration_noise=0.5, lr=0.003, critic_lr=0.02),
    replace(case("tqc", initial_temperature=0.01, quantiles=5), is_variant=True),
    replace(case("xqc", lr=0.03), is_variant=True),
]
