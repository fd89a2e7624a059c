"""The algorithms that `algorithm.name` can choose."""

from lightning_rl.core.algorithm import Algorithm
from lightning_rl.errors import SettingError, suggestion
from lightning_rl.plugins import import_object

_CLASSES = {
    "a2c": "a2c:A2C",
    "bc": "bc:BC",
    "dqn": "dqn:DQN",
    "branching_dqn": "branching_dqn:BranchingDQN",
    "iql": "iql:IQL",
    "lexicographic_dqn": "lexicographic_dqn:LexicographicDQN",
    "lexicographic_ppo": "lexicographic_ppo:LexicographicPPO",
    "mappo": "mappo:MAPPO",
    "pico": "pico:PICO",
    "ppo": "ppo:PPO",
    "pqn": "pqn:PQN",
    "sac": "sac:SAC",
    "td3": "td3:TD3",
    "tqc": "tqc:TQC",
    "xqc": "xqc:XQC",
}


def class_names() -> dict[str, str]:
    """Each algorithm's `algorithm.name`, by the name of its class."""
    return {path.partition(":")[2]: name for name, path in _CLASSES.items()}


def find_algorithm(name: str) -> type[Algorithm]:
    if name.lower() not in _CLASSES:
        hint = suggestion(name, _CLASSES) or f"; choose from {', '.join(_CLASSES)}"
        raise SettingError("algorithm.name", f"unknown algorithm.name '{name}'{hint}")
    return import_object(f"{__package__}.{_CLASSES[name.lower()]}")
