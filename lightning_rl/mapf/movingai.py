"""The Moving AI Lab's benchmark files (Sturtevant, 2012; Stern et al., 2019)."""

import re
from pathlib import Path

import numpy as np

from lightning_rl.errors import InputError
from lightning_rl.files import decode, user_path
from lightning_rl.mapf.instance import (
    AgentError,
    Instance,
    check_room,
    check_size,
    checked_instance,
)

_FREE, _BLOCKED = ".GS", "@OTW"
_COLUMNS = "bucket, map, width, height, start x, start y, goal x, goal y, length"
_LARGEST_FILE = 64_000_000


def read_movingai(map_file: str | Path, scenario_file: str | Path, agents: int) -> Instance:
    """Read a path-finding problem from a map and a scenario.

    Args:
        map_file: The `.map` file.
        scenario_file: The `.scen` file.
        agents: How many of the scenario's rows to use, from the first.

    Returns:
        The named tuple `(grid, starts, goals)`, which can be unpacked into `solve`.

    Raises:
        InputError: If a file cannot be read or is malformed. The message names the line.
    """
    if agents < 1:
        raise InputError(f"the number of agents must be at least 1, not {agents}")
    grid = read_map(map_file)
    check_room(grid, agents, str(map_file))
    scenario = _Lines(scenario_file)
    rows = _read_scenario(scenario, *grid.shape)
    if agents > len(rows):
        end = scenario.lines[-1][0]
        raise scenario.error(
            end, f"the file ends after {len(rows)} agents; {agents} were asked for"
        )
    points = np.array(rows[:agents])
    try:
        return checked_instance(grid, points[:, :2], points[:, 2:])
    except AgentError as error:
        raise scenario.error(scenario.lines[1 + error.agent][0], str(error)) from None


class _Lines:
    """A text file's lines that are not blank, stripped and numbered."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        try:
            with user_path(path).open("rb") as file:
                data = file.read(_LARGEST_FILE + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if len(data) > _LARGEST_FILE:
            raise InputError(f"{path} is over the size limit of {_LARGEST_FILE // 10**6} MB")
        text = decode(data, errors="replace")  # a map's name in another encoding does no harm
        numbered = enumerate(re.split(r"\r*\n|\r", text.rstrip("\x1a")), start=1)
        self.lines = [(number, line.strip()) for number, line in numbered if line.strip()]
        if not self.lines:
            raise self.error(1, "the file is empty")

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def whole_number(self, line: int, name: str, text: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,9}", text):
            raise self.error(line, f"{name} must be a whole number, not {text[:30]!r}")
        return int(text)


def read_map(path: str | Path) -> np.ndarray:
    """Read a `.map` file.

    Args:
        path: The file.

    Returns:
        A boolean grid `[H, W]`, where True is blocked.

    Raises:
        InputError: If the file cannot be read or is malformed. The message names the line.
    """
    file = _Lines(path)
    size, header = _read_map_header(file)
    height, width = size["height"], size["width"]
    rows = file.lines[header:]
    for number, row in rows[:height]:
        unknown = re.search(f"[^{_FREE}{_BLOCKED}]", row)
        if unknown:
            raise file.error(
                number,
                f"character {unknown.start() + 1}, {unknown[0]!r}, is neither free "
                f"({' '.join(_FREE)}) nor blocked ({' '.join(_BLOCKED)})",
            )
        if len(row) != width:
            raise file.error(number, f"the row has {len(row)} cells, but the width is {width}")
    if len(rows) != height:
        number = rows[height][0] if len(rows) > height else file.lines[-1][0]
        raise file.error(number, f"the map has {len(rows)} rows, but the height is {height}")
    return np.isin([list(row) for _, row in rows], list(_BLOCKED))


def _read_map_header(file: _Lines) -> tuple[dict[str, int], int]:
    """The height and width, and how many lines the header takes."""
    size: dict[str, int] = {}
    for count, (number, line) in enumerate(file.lines, start=1):
        match line.lower().split():
            case ["type", _] if count == 1:
                pass
            case ["height" | "width" as name, text] if name not in size:
                size[name] = file.whole_number(number, name, text)
                if size[name] < 1:
                    raise file.error(number, f"{name} must be at least 1")
            case ["map"] if len(size) == 2:
                try:
                    check_size(1, size["height"], size["width"])
                except InputError as error:
                    raise file.error(number, str(error)) from None
                return size, count
            case _:
                break
    raise file.error(
        number,
        f"a .map begins with the lines 'type octile', 'height H', 'width W' and 'map'; "
        f"found {line[:30]!r}",
    )


def _read_scenario(file: _Lines, height: int, width: int) -> list[tuple[int, int, int, int]]:
    """Each agent's start row and column, then its goal's. In the file, x is the column."""
    number, first = file.lines[0]
    if not re.fullmatch(r"version\s+1(\.0+)?", first.lower()):
        raise file.error(number, f"a .scen begins with 'version 1'; found {first[:30]!r}")
    rows = []
    for number, line in file.lines[1:]:
        fields = line.split()
        if len(fields) < 9:
            raise file.error(number, f"found {len(fields)} fields, but a row has 9: {_COLUMNS}")
        # Counted from the end, since the map's name may hold spaces. The length is not used.
        named = zip(_COLUMNS.split(", ")[2:-1], fields[-7:-1], strict=True)
        for_width, for_height, x, y, goal_x, goal_y = (
            file.whole_number(number, name, text) for name, text in named
        )
        if (for_width, for_height) != (width, height):
            raise file.error(
                number,
                f"the row is for a map of width {for_width} and height {for_height}, but this "
                f"map has width {width} and height {height}",
            )
        rows.append((y, x, goal_y, goal_x))
    return rows
