"""Gymnasium spaces as plain data, so that a checkpoint can describe them without pickles."""

from typing import Any

import numpy as np
from gymnasium import spaces


class AgentSpaces(spaces.Dict):
    """The action space of a multi-agent env: each agent's, by its name."""


def space_to_plain(space: spaces.Space) -> dict[str, Any]:
    """Dicts, lists, numbers and text from which `space_from_plain` rebuilds `space`."""
    dtype = str(space.dtype)
    match space:
        case spaces.Box(low=low, high=high):
            bounds = {"low": _compact(low), "high": _compact(high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": dtype, **bounds}
        case spaces.Discrete(n=n, start=start):
            own_dtype = {} if dtype == "int64" else {"dtype": dtype}
            return {"type": "Discrete", "n": int(n), "start": int(start), **own_dtype}
        case spaces.MultiDiscrete(nvec=nvec, start=start):
            counts = {"nvec": nvec.tolist(), "start": start.tolist()}
            return {"type": "MultiDiscrete", "dtype": dtype, **counts}
        case spaces.MultiBinary(n=n):
            return {"type": "MultiBinary", "n": np.asarray(n).tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [space_to_plain(child) for child in space]}
        case spaces.Dict():
            children = [[key, space_to_plain(child)] for key, child in space.items()]
            return {"type": "Agents" if type(space) is AgentSpaces else "Dict", "spaces": children}
    raise TypeError(f"cannot describe the space {space}")


def space_from_plain(plain: dict[str, Any]) -> spaces.Space:
    match plain["type"]:
        case "Box":
            low, high = (
                np.full(plain["shape"], plain[bound], plain["dtype"]) for bound in ("low", "high")
            )
            return spaces.Box(low, high, dtype=plain["dtype"])
        case "Discrete":
            return spaces.Discrete(**{key: x for key, x in plain.items() if key != "type"})
        case "MultiDiscrete":
            return spaces.MultiDiscrete(plain["nvec"], plain["dtype"], start=plain["start"])
        case "MultiBinary":
            return spaces.MultiBinary(plain["n"])
        case "Tuple":
            return spaces.Tuple(map(space_from_plain, plain["spaces"]))
        case "Dict" | "Agents":
            kind = spaces.Dict if plain["type"] == "Dict" else AgentSpaces
            return kind([(key, space_from_plain(child)) for key, child in plain["spaces"]])
    raise TypeError(f"unknown kind of space {plain['type']!r}")


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if np.all(bound == bound.flat[0]) else bound.tolist()
