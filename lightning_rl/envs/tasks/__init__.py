"""The bundled tasks, registered with Gymnasium as `lightning_rl/<name>`."""

import gymnasium as gym

# Each name's class, as `module:Class` in this package. A module is imported on first use.
_TASKS = {
    "BitFlipping-v0": "bit_flipping:BitFlipping",
    "DeepSea-v0": "deep_sea:DeepSea",
    "DroneLanding-v0": "drone:DroneLanding",
    "NChain-v0": "n_chain:NChain",
    "TimedCartPole-v0": "cartpole:TimedCartPole",
}
_TIME_LIMITS = {"DroneLanding-v0": 1000, "TimedCartPole-v0": 500}
# Those that exist only as vector envs, and their time limits.
_VECTOR_TASKS = {
    "TorchCartPole-v0": ("torch_control:TorchCartPole", 500),
    "TorchPendulum-v0": ("torch_control:TorchPendulum", 200),
}


def register_tasks() -> None:
    for name, location in _TASKS.items():
        limit = _TIME_LIMITS.get(name)
        gym.register(f"lightning_rl/{name}", f"{__name__}.{location}", max_episode_steps=limit)
    for name, (location, limit) in _VECTOR_TASKS.items():
        entry = f"{__name__}.{location}"
        gym.register(f"lightning_rl/{name}", vector_entry_point=entry, max_episode_steps=limit)
