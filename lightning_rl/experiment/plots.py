"""The figures that `evaluate` draws."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rl.files import atomic_write

SUFFIXES = (".png", ".svg", ".pdf")


def plot_noise(
    noise: Sequence[float], curves: Mapping[str, np.ndarray], band: str, path: Path
) -> None:
    """Each curve is `[3, level]`: the mean return, and the bottom and top of its `band`."""
    figure = _figure(6, 3.6)
    axes, order = figure.subplots(), np.argsort(noise)
    for (label, curve), marker in zip(curves.items(), "os^Dv", strict=False):
        x, (mean, low, high) = np.array(noise)[order], curve[:, order]
        axes.plot(x, mean, marker=marker, markersize=4, label=label)
        axes.fill_between(x, low, high, alpha=0.15)
    axes.set(xlabel="Observation noise (standard deviation)", ylabel=f"Return (band: {band})")
    axes.grid(alpha=0.25)
    if len(curves) > 1:
        axes.legend(frameon=False)
    _save(figure, path)


def plot_raster(layers: Sequence[np.ndarray], passes: int, path: Path) -> None:
    """A dot for each spike; each layer's spikes are `[step * passes, neuron]`."""
    figure = _figure(7, 0.8 + 2.2 * len(layers))
    panels = figure.subplots(len(layers), sharex=True, squeeze=False)[:, 0]
    for number, (axes, spikes) in enumerate(zip(panels, layers, strict=True), 1):
        updates, width = spikes.shape
        extent = (0, updates / passes, -0.5, width - 0.5)
        axes.imshow(
            spikes.T, cmap="Greys", vmin=0, vmax=1, aspect="auto", origin="lower", extent=extent
        )
        axes.set_title(f"Layer {number}: firing rate {spikes.mean():.1%}", loc="left")
        axes.set_ylabel("Neuron")
        axes.yaxis.get_major_locator().set_params(integer=True)
    panels[-1].set_xlabel("Step of the episode")
    _save(figure, path)


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # slow to import, and most evaluations draw nothing

    return Figure(figsize=(width, height), layout="constrained")


def _save(figure: Any, path: Path) -> None:
    with atomic_write(path) as scratch:
        figure.savefig(scratch, dpi=130)
