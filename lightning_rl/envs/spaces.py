"""Walking Gymnasium spaces, and describing them as plain data for checkpoints."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

Path = tuple[str | int, ...]  # the keys and indices that lead to a leaf
DEFAULT_MAX_ITEMS = 64


class AgentSpaces(spaces.Dict):
    """The action space of a multi-agent env: each agent's, by its name."""


class PaddedSequence(spaces.Sequence):
    """A `Sequence` that is encoded with room for `max_items` items."""

    def __init__(self, space: spaces.Space, stack: bool, max_items: int) -> None:
        super().__init__(space, stack=stack)
        self.max_items = max_items


class PaddedGraph(spaces.Graph):
    """A `Graph` that is encoded with room for `max_items` nodes and `max_edges` edges."""

    def __init__(self, nodes: Any, edges: Any, max_items: int, max_edges: int | None) -> None:
        super().__init__(nodes, edges)
        self.max_items, self.max_edges = max_items, max_edges


def max_items_of(space: spaces.Space) -> int:
    """Return the most items or nodes that a `Sequence` or `Graph` is encoded with."""
    return getattr(space, "max_items", DEFAULT_MAX_ITEMS)


def max_edges_of(space: spaces.Graph) -> int:
    """Return the most edges that a `Graph` is encoded with."""
    nodes = max_items_of(space)
    return getattr(space, "max_edges", None) or min(nodes**2, 8 * max(nodes, DEFAULT_MAX_ITEMS))


def children(space: spaces.Dict | spaces.Tuple) -> Iterable[tuple[Any, spaces.Space]]:
    """Return each part of the space, with its key or index."""
    return space.items() if isinstance(space, spaces.Dict) else enumerate(space)


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """Yield each space inside nested `Dict` and `Tuple` spaces, with its path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in children(space):
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def path_name(whole: str, path: Path) -> str:
    """Name a leaf as Python would index it, such as `action['arm'][0]`."""
    return whole + "".join(f"[{key!r}]" for key in path)


def space_to_plain(space: spaces.Space) -> dict[str, Any]:
    """Describe `space` by dicts, lists, numbers and text, which need no pickle."""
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
        case spaces.Text(max_length=longest, min_length=shortest, characters=charset):
            return {"type": "Text", "lengths": [shortest, longest], "charset": charset}
        case spaces.Sequence(feature_space=item, stack=stack):
            size = {"max_items": max_items_of(space)}
            return {"type": "Sequence", "item": space_to_plain(item), "stack": bool(stack), **size}
        case spaces.Graph(node_space=node, edge_space=edge):
            parts = {
                "node": space_to_plain(node),
                "edge": None if edge is None else space_to_plain(edge),
            }
            return {"type": "Graph", **parts, "room": [max_items_of(space), max_edges_of(space)]}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [space_to_plain(child) for child in space]}
        case spaces.Dict():
            children = [[key, space_to_plain(child)] for key, child in space.items()]
            return {"type": "Agents" if type(space) is AgentSpaces else "Dict", "spaces": children}
    raise TypeError(f"cannot describe the space {space}")


def space_from_plain(plain: dict[str, Any]) -> spaces.Space:
    """Rebuild the space that `space_to_plain` described."""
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
        case "Text":
            shortest, longest = plain["lengths"]
            return spaces.Text(longest, min_length=shortest, charset=plain["charset"])
        case "Sequence":
            item = space_from_plain(plain["item"])
            return PaddedSequence(item, plain["stack"], plain["max_items"])
        case "Graph":
            edge = plain["edge"] and space_from_plain(plain["edge"])
            return PaddedGraph(space_from_plain(plain["node"]), edge, *plain["room"])
        case "Tuple":
            return spaces.Tuple(map(space_from_plain, plain["spaces"]))
        case "Dict" | "Agents":
            kind = spaces.Dict if plain["type"] == "Dict" else AgentSpaces
            return kind([(key, space_from_plain(child)) for key, child in plain["spaces"]])
    raise TypeError(f"unknown kind of space {plain['type']!r}")


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if np.all(bound == bound.flat[0]) else bound.tolist()
