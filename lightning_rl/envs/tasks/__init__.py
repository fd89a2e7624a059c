"""The bundled tasks, registered with Gymnasium as `lightning_rl/<name>`."""

import gymnasium as gym

# Each name's class, as `module:Class` in this package. A module is imported on first use.
_TASKS = {
    "DeepSea-v0": "deep_sea:DeepSea",
    "DroneLanding-v0": "drone:DroneLanding",
    "NChain-v0": "n_chain:NChain",
    "TimedCartPole-v0": "cartpole:TimedCartPole",
}
_TIME_LIMITS = {"DroneLanding-v0": 1000, "TimedCartPole-v0": 500}


def register_tasks() -> None:
    for name, location in _TASKS.items():
        limit = _TIME_LIMITS.get(name)
        gym.register(f"lightning_rl/{name}", f"{__name__}.{location}", max_episode_steps=limit)
