import dataclasses

import torch

from tests.support.cases import Case

DQN = {
    "name": "dqn",
    "lr": 0.02,
    "lr_schedule": "linear",
    "batch_size": 32,
    "rollout_steps": 4,
    "updates_per_rollout": 2,
    "learning_starts": 32,
    "buffer_size": 100,
    "target_every_steps": 16,
    "epsilon_steps": 200,
    "members": 3,
}
VARIANTS = {
    "double": {},
    "plain": {"dueling": True},
    "noisy": {"n_step": 2},
    "bootstrapped": {"prior_scale": 1.0, "prioritized": True},
    "phe": {"dueling": True, "n_step": 3, "lr": 0.01},
    "langevin": {"sgld_steps": 2},
}


def best_q(agent, observation):
    return agent.policy.values(torch.tensor([observation])).mean(0).max().item()


def case(variant):
    return Case(
        f"dqn-{variant}",
        {
            "algorithm": {**DQN, "variant": variant, **VARIANTS[variant]},
            "network": {"hidden": [16]},
        },
        actions=("discrete", "multi_discrete", "multi_binary"),
        learning_steps=1600,
        learning={"algorithm": {"learning_starts": 100, "buffer_size": 1000}},
        value=best_q,
        is_variant=variant != "double",
    )


def federated(alone, **federation):
    algorithm = {**alone.config["algorithm"], "federation": {"clients": 2, **federation}}
    return dataclasses.replace(
        alone,
        id=f"{alone.id}-federated",
        config={**alone.config, "algorithm": algorithm},
        learning_steps=2 * alone.learning_steps,
        is_variant=True,
        is_minor=alone.id not in ("dqn-double", "dqn-phe"),
    )


def with_quantiles(alone):
    algorithm = {**alone.config["algorithm"], "quantiles": 4, "dueling": True}
    config = {**alone.config, "algorithm": algorithm}
    return dataclasses.replace(alone, id="dqn-quantiles", config=config, is_variant=True)


def with_bonus(alone):
    config = {**alone.config, "algorithm": {**alone.config["algorithm"], "bonus": "rnd"}}
    return dataclasses.replace(alone, id="dqn-bonus", config=config, is_variant=True, is_minor=True)


FEDERATIONS = {
    "double": {"every_steps": 48},
    "plain": {"every_steps": 16, "sync": "exponential"},
    "noisy": {"every_steps": 48, "weighting": "samples"},
    "bootstrapped": {"every_episodes": 4, "weighting": "score"},
    "phe": {"every_steps": 48, "personal": ["readout"]},
    "langevin": {"every_episodes": 4},
}
CASES = [case(variant) for variant in VARIANTS]
CASES += [with_quantiles(case("double")), with_bonus(case("double"))]
CASES += [federated(case(variant), **FEDERATIONS[variant]) for variant in VARIANTS]
