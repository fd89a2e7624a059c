from dataclasses import replace

from tests.conformance.cases import continuous, dqn
from tests.support.cases import Case

FAST = {"lr": 0.02, "lr_schedule": "linear", "rollout_steps": 8}

CASES = [
    Case(
        "a2c-spiking",
        {
            "algorithm": {"name": "a2c", **FAST},
            "network": {"kind": "spiking", "hidden": [16], "spiking": {"slope": 5}},
        },
        learning={"algorithm": {"lr": 0.05, "rollout_steps": 4}},
        is_variant=True,
        is_minor=True,
    ),
    Case(
        "ppo-spiking-critic",
        {
            "algorithm": {"name": "ppo", "batch_size": 16, "epochs": 2, **FAST},
            "network": {
                "kind": "spiking",
                "hidden": [16],
                "dense_critic": False,
                "readout": "leaky",
                "spiking": {"slope": 5, "passes": 2, "reset": "subtract", "rate_weight": 0.001},
            },
        },
        # A critic's memory reaches states after a time limit that it never trains on, and its
        # guess for those would blur the exact values that the probe tasks ask for.
        learning={
            "network": {"readout": {"kind": "leaky", "beta": 0.01}, "spiking": {"beta": 0.01}}
        },
        is_variant=True,
    ),
]


def with_spikes(case, **spiking):
    network = case.config["network"] | {"kind": "spiking", "spiking": {"passes": 3, **spiking}}
    config = case.config | {"network": network}
    return replace(case, id=f"{case.id}-spiking", config=config, is_variant=True)


SAC = continuous.case("sac", initial_temperature=0.01, lr=0.007, critic_lr=0.02)
CASES += [
    with_spikes(SAC, population_in=8, population_out=4),
    replace(with_spikes(dqn.case("double")), is_minor=True),
]
