"""The bundled tasks, registered with Gymnasium as `lightning_rl/<name>`."""

import gymnasium as gym

# Each name's class, as `module:Class` in this package. A module is imported on first use.
_TASKS = {
    "DeepSea-v0": "deep_sea:DeepSea",
    "NChain-v0": "n_chain:NChain",
}


def register_tasks() -> None:
    for name, location in _TASKS.items():
        gym.register(f"lightning_rl/{name}", f"{__name__}.{location}")
