"""Pictures of a world: each agent is a disc, and its goal a frame of the same colour."""

import colorsys
import io
from collections.abc import Iterator
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageDraw

from lightning_rl.files import atomic_write
from lightning_rl.mapf.grid import NONE
from lightning_rl.mapf.instance import Instance

FRAMES_PER_SECOND = 5
_FLOOR, _WALL = (250, 250, 247), (52, 56, 64)
_COLOURS = 254  # with the floor and the walls, one GIF palette
_LONGEST_SIDE = 1000  # pixels, unless that leaves a cell fewer than 2


def _palette() -> list[int]:
    hues = np.arange(_COLOURS) * 0.618034 % 1  # the golden ratio keeps neighbours far apart
    shades = [colorsys.hsv_to_rgb(hue, 0.8, 0.9 - 0.15 * (n % 3)) for n, hue in enumerate(hues)]
    return [*_FLOOR, *_WALL, *(round(255 * part) for shade in shades for part in shade)]


def frames(instance: Instance, paths: np.ndarray) -> Iterator[Image.Image]:
    """A picture for each step of `paths`, `[T, N, 2]`."""
    scale = 2 * int(np.clip(_LONGEST_SIDE // max(instance.grid.shape) // 2, 1, 12))
    board = Image.fromarray(instance.grid.astype(np.uint8).repeat(scale, 0).repeat(scale, 1))
    board.putpalette(_palette())

    def boxes(points: np.ndarray, inset: int) -> Iterator[tuple[list[int], int]]:
        for agent, (top, left) in enumerate((points * scale).tolist()):
            far = scale - 1 - inset
            yield [left + inset, top + inset, left + far, top + far], 2 + agent % _COLOURS

    for points, goals in zip(paths, _goals_over_time(instance, paths), strict=True):
        frame = board.copy()
        pen = ImageDraw.Draw(frame)
        for box, colour in boxes(goals, scale // 16):
            pen.rectangle(box, outline=colour, width=max(scale // 12, 1))
        for box, colour in boxes(points, scale // 8):
            pen.ellipse(box, fill=colour)
        yield frame


def _goals_over_time(instance: Instance, paths: np.ndarray) -> Iterator[np.ndarray]:
    lists = instance.goals if instance.is_lifelong else instance.goals[:, None]
    agents, last = np.arange(len(lists)), (lists[..., 0] != NONE).sum(-1) - 1
    place = np.zeros_like(last)
    for step, points in enumerate(paths):
        if step:
            place = np.minimum(place + (points == lists[agents, place]).all(-1), last)
        yield lists[agents, place]


def gif(instance: Instance, paths: np.ndarray) -> bytes:
    pictures, file = frames(instance, paths), io.BytesIO()
    timing = {"duration": 1000 // FRAMES_PER_SECOND, "loop": 0}
    next(pictures).save(
        file, "GIF", save_all=True, append_images=pictures, optimize=False, **timing
    )
    return file.getvalue()


def write_video(instance: Instance, paths: np.ndarray, path: Path) -> None:
    with atomic_write(path) as scratch:
        if path.suffix.lower() == ".gif":
            scratch.write_bytes(gif(instance, paths))
            return
        with imageio.get_writer(scratch, fps=FRAMES_PER_SECOND, macro_block_size=2) as video:
            for frame in frames(instance, paths):
                video.append_data(np.asarray(frame.convert("RGB")))
