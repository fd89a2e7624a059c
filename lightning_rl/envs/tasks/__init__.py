"""The bundled tasks, registered with Gymnasium as `lightning_rl/<name>`."""

import gymnasium as gym

# Each name's class, as `module:Class` in this package, and its time limit. Minari datasets store
# these paths. A module is imported on first use.
_TASKS = {
    "BitFlipping-v0": ("bit_flipping:BitFlipping", None),
    "DeepSea-v0": ("deep_sea:DeepSea", None),
    "DroneLanding-v0": ("drone:DroneLanding", 1000),
    "NChain-v0": ("n_chain:NChain", None),
    "NearestPoint-v0": ("questions:NearestPoint", None),
    "PickAndAim-v0": ("pick_and_aim:PickAndAim", 10),
    "Reachable-v0": ("questions:Reachable", None),
    "Throttle-v0": ("throttle:Throttle", 10),
    "TimedCartPole-v0": ("cartpole:TimedCartPole", 500),
}
_THRESHOLDS = {"DeepSea-v0": 0.9}  # the returns at which they are solved, with any arguments
# The tasks that exist only as vector envs.
_VECTOR_TASKS = {
    "TorchCartPole-v0": ("torch_control:TorchCartPole", 500),
    "TorchPendulum-v0": ("torch_control:TorchPendulum", 200),
}


def register_tasks() -> None:
    """Add the bundled tasks to Gymnasium's registry."""
    for name, (location, limit) in _TASKS.items():
        entry, threshold = f"{__name__}.{location}", _THRESHOLDS.get(name)
        gym.register(f"lightning_rl/{name}", entry, threshold, max_episode_steps=limit)
    for name, (location, limit) in _VECTOR_TASKS.items():
        entry = f"{__name__}.{location}"
        gym.register(f"lightning_rl/{name}", vector_entry_point=entry, max_episode_steps=limit)
