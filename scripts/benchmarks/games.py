"""Train on turn-based games, and print each seed's wins, draws and losses against fixed opponents.

python scripts/benchmarks/games.py tic_tac_toe connect_four [--seeds 0,1,2]

Tic-tac-toe is trained with default settings, and Connect Four with its preset.
"""

import argparse
import random
from functools import cache
from typing import Any

import lightning_rl

TIC_TAC_TOE = {
    "algorithm": "ppo",
    "env": "pettingzoo.classic.tictactoe.tictactoe:raw_env",
    "total_steps": 500_000,
}
# Each game's config, how many in a row win it, and the depths of search that it is set against.
GAMES: dict[str, tuple[Any, int, list[int]]] = {
    "tic_tac_toe": (TIC_TAC_TOE, 3, [9]),
    "connect_four": ("ppo/connect_four", 4, [1, 2, 4]),
}
GAMES_AGAINST_RANDOM, GAMES_AGAINST_SEARCH = 2000, 200


class Search:
    """Minimax to `depth` moves, for either game. It knows only wins, and breaks ties at random.

    A board is two integers, the mover's and the other player's, with a bit for each cell.
    """

    def __init__(self, in_a_row: int, depth: int) -> None:
        self.in_a_row, self.depth = in_a_row, depth

    def __call__(self, player: str, observation: dict[str, Any], action_mask: Any) -> int:
        planes = observation["observation"]
        rows, columns, _ = planes.shape
        own, other = (
            sum(cell_bit(*cell, columns) for cell in zip(*planes[..., i].nonzero(), strict=True))
            for i in range(2)
        )
        rules = rows, columns, self.in_a_row, len(action_mask) == columns
        values = move_values(rules, own, other, self.depth)
        return random.choice([move for move, x in values.items() if x == max(values.values())])


def cell_bit(row: int, column: int, columns: int) -> int:
    """Each row ends in an empty bit, so that no line wraps around."""
    return 1 << int(row * (columns + 1) + column)


def has_line(stones: int, columns: int, length: int) -> bool:
    for step in (1, columns, columns + 1, columns + 2):
        ends = stones
        for _ in range(length - 1):
            ends &= ends >> step
        if ends:
            return True
    return False


@cache
def move_values(
    rules: tuple[int, int, int, bool], own: int, other: int, depth: int
) -> dict[int, int]:
    """For each legal action: above 0 if it forces a win, and the more so the sooner."""
    rows, columns, in_a_row, stones_fall = rules
    cells = {}
    for row in range(rows):  # so a falling stone's cell is the lowest free one of its column
        for column in range(columns):
            if not (bit := cell_bit(row, column, columns)) & (own | other):
                cells[column if stones_fall else row * columns + column] = bit
    values = dict.fromkeys(cells, 0)
    for action, bit in cells.items():
        if has_line(own | bit, columns, in_a_row):
            values[action] = depth
        elif depth > 1:
            replies = move_values(rules, other, own | bit, depth - 1)
            values[action] = -max(replies.values(), default=0)
    return values


def outcomes(checkpoint: str | None, overrides: list[str], games: int) -> str:
    assert checkpoint is not None
    metrics = lightning_rl.evaluate(checkpoint, overrides, episodes=games).metrics
    move_values.cache_clear()
    return " / ".join(f"{100 * metrics[name]:.1f}" for name in ("wins", "draws", "losses"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="+", choices=GAMES)
    parser.add_argument("--seeds", default="0,1,2")
    args = parser.parse_args()
    for name in args.games:
        config, in_a_row, depths = GAMES[name]
        for seed in args.seeds.split(","):
            run = lightning_rl.fit(config, [f"seed={seed}", "trainer.enable_progress_bar=false"])
            cells = {
                "random": outcomes(run.best_checkpoint, [], GAMES_AGAINST_RANDOM),
                "random, last checkpoint": outcomes(run.last_checkpoint, [], GAMES_AGAINST_RANDOM),
            }
            for depth in depths:
                arguments = f"{{in_a_row: {in_a_row}, depth: {depth}}}"
                search = f"eval.opponent={{class_path: __main__.Search, init_args: {arguments}}}"
                cells[f"depth {depth}"] = outcomes(
                    run.best_checkpoint, [search], GAMES_AGAINST_SEARCH
                )
            print(name, f"seed {seed}", cells, flush=True)


if __name__ == "__main__":
    main()
