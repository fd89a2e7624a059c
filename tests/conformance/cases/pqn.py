from tests.conformance.cases.dqn import best_q
from tests.support.cases import Case

PQN = {"name": "pqn", "lr": 0.02, "rollout_steps": 8, "batch_size": 16, "epochs": 2}

CASES = [
    Case(
        "pqn",
        {"algorithm": PQN, "network": {"hidden": [16]}},
        actions=("discrete", "multi_discrete", "multi_binary"),
        learning_steps=1600,
        value=best_q,
    )
]
