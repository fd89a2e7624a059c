import torch

from tests.conformance.cases.dqn import DQN
from tests.support.cases import Case

BOUNDED = ("box", "discrete", "multi_discrete", "multi_binary")
LEXICOGRAPHIC = {"name": "lexicographic_dqn", "slack": 0.01}


def first_q(agent, observation):
    return agent.policy.values(torch.tensor([observation]))[0, 0, 0].amax(-1).mean().item()


def branching_q(agent, observation):
    return agent.policy.values(torch.tensor([observation])).mean(0).amax(-1).mean().item()


def case(id, algorithm, **keys):
    return Case(
        id,
        {"algorithm": {**DQN, **algorithm}, "network": {"hidden": [16]}},
        learning_steps=1600,
        learning={"algorithm": {"learning_starts": 100, "buffer_size": 1000, "epsilon_end": 0.5}},
        **keys,
    )


def first_value(agent, observation):
    return agent.policy.value(torch.tensor([observation]), torch.zeros(1, 0))[0, 0].item()


CASES = [
    Case(
        "lexicographic_ppo",
        {
            "algorithm": {
                "name": "lexicographic_ppo",
                "lr": 0.02,
                "lr_schedule": "linear",
                "rollout_steps": 8,
                "batch_size": 16,
                "epochs": 2,
                "normalize_rewards": False,
                "return_window": 8,
            },
            "network": {"hidden": [16]},
        },
        actions=("discrete", "box", "multi_discrete", "multi_binary", "unbounded", "hybrid"),
        value=first_value,
        objectives=2,
    ),
    case("branching_dqn", {"name": "branching_dqn"}, actions=BOUNDED, value=branching_q),
    case("lexicographic_dqn", LEXICOGRAPHIC, actions=BOUNDED, value=first_q, objectives=2),
    case(
        "lexicographic_dqn-gated",
        {**LEXICOGRAPHIC, "variant": "plain", "loss_gate": 0.1, "n_step": 2, "prioritized": True},
        actions=("discrete",),
        value=first_q,
        objectives=3,
        is_variant=True,
        is_minor=True,
    ),
]
