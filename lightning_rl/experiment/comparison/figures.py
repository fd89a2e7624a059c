"""Learning curves with their bands, and the scores they end at."""

import io
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy.interpolate import make_interp_spline

from lightning_rl.experiment.comparison import statistics
from lightning_rl.experiment.comparison.analysis import Comparison, Group
from lightning_rl.experiment.comparison.pareto import Front
from lightning_rl.experiment.comparison.runs import Curve
from lightning_rl.experiment.comparison.tables import axis_names

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", ":")
_SHAPES, _MAX_OBJECTIVES = "os^DvP*", 4
_GRID_POINTS, _BAND_RESAMPLES = 150, 1000
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # labels are the user's text
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "pdf.fonttype": 42,
}


def smoothed(run: Curve, width: float) -> Curve:
    """Replace each value by the mean height of the curve within `width / 2` steps of it.

    The points are joined by lines, so runs that log at different steps are smoothed alike. Near the
    ends the window shrinks on both sides, so a rising curve is neither delayed nor flattened there,
    and it still ends at the run's last value.
    """
    steps, values = run.steps, run.values.copy()
    if len(steps) < 3:
        return run
    area = make_interp_spline(steps, values, k=1).antiderivative()
    inner = steps[1:-1]
    reach = np.minimum(width / 2, np.minimum(inner - steps[0], steps[-1] - inner))
    values[1:-1] = (area(inner + reach) - area(inner - reach)) / (2 * reach)
    return replace(run, values=values)


def band(runs: Sequence[Curve], axis: str) -> tuple[np.ndarray, ...]:
    """A grid along `axis`, and the runs' interquartile mean and its bounds on it.

    Runs are interpolated between their points, and one that has ended keeps its last value.
    """
    xs = [getattr(run, axis) for run in runs]
    grid = np.unique(np.linspace(max(x[0] for x in xs), max(x[-1] for x in xs), _GRID_POINTS))
    values = np.stack([np.interp(grid, x, run.values) for x, run in zip(xs, runs, strict=True)], 1)
    centre = statistics.interquartile_mean(values)
    if len(runs) == 1:
        return grid, centre, centre, centre
    bounds = statistics.interval(statistics.interquartile_mean, [values], _BAND_RESAMPLES)
    return grid, centre, *bounds


def render(comparison: Comparison, formats: Sequence[str]) -> dict[str, dict[str, bytes]]:
    """Draw each task's figures, and return them by file name, such as `1-task-steps.svg`."""
    files: dict[str, dict[str, bytes]] = {}
    labels = list(dict.fromkeys(group.label for group in comparison.groups))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawn = {
            group.task: _figures(comparison, group.task, labels) for group in comparison.groups
        }
        drawn |= {x.task: iter([("pareto", pareto_figure(x))]) for x in comparison.fronts}
        for index, (task, figures) in enumerate(drawn.items(), 1):
            stem = f"{index}-{re.sub(r'[^A-Za-z0-9]+', '-', task).strip('-')[:60]}"
            files[task] = {}
            for kind, figure in figures:
                for extension in formats:
                    data = io.BytesIO()
                    figure.savefig(data, format=extension, dpi=150)
                    files[task][f"{stem}-{kind}.{extension}"] = data.getvalue()
    return files


def _figures(comparison: Comparison, task: str, labels: list[str]) -> Iterator[tuple[str, Figure]]:
    members = [group for group in comparison.groups if group.task == task]
    groups = members[: len(_COLOURS)]
    title = _wrapped(task, 70)
    if len(groups) < len(members):
        title += f": the best {len(groups)} of {len(members)} groups"
    # A group keeps its style from task to task, as long as there are enough colours.
    styles = [labels.index(group.label) for group in groups]
    if len(labels) > len(_COLOURS):
        styles = list(range(len(groups)))
    question = comparison.question
    metric = _wrapped(question.names.get(question.metric, question.metric), 60)
    if task in comparison.curves:
        curves = comparison.curves[task]
        if question.smooth:
            curves = {
                x.label: [smoothed(run, question.smooth) for run in curves[x.label]] for x in groups
            }
        window = f", smoothed over {EngFormatter(sep='')(question.smooth)} steps" * bool(
            question.smooth
        )
        names = [f"{_wrapped(group.label, 70)} (n={group.n})" for group in groups]
        columns = len(names) if sum(len(name) + 8 for name in names) <= 75 else 1  # if they fit
        for axis, name in (("steps", "environment steps"), ("seconds", "wall time (s)")):
            figure = Figure(figsize=(5.6, 3.5 + 0.2 * len(groups) / columns), layout="constrained")
            axes = figure.subplots()
            lines = []
            for group, style in zip(groups, styles, strict=True):
                grid, centre, low, high = band(curves[group.label], axis)
                colour, dashes = _COLOURS[style], _DASHES[style % len(_DASHES)]
                marker = "o" if len(grid) == 1 else ""
                lines += axes.plot(grid, centre, color=colour, linestyle=dashes, marker=marker)
                axes.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)
            if question.threshold is not None:
                axes.axhline(question.threshold, color="grey", linewidth=0.8, linestyle=":")
            if axis == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.set(title=title, xlabel=name, ylabel=f"{metric} (IQM{window})")
            figure.legend(lines, names, loc="outside lower center", frameon=False, ncols=columns)
            yield axis, figure
    figure = Figure(figsize=(8, 1.2 + 0.45 * len(groups)), layout="constrained")
    axes = figure.subplots()
    _draw_scores(axes, groups, styles)
    axes.set(title=title, xlabel=f"{question.score} {metric} (IQM and interval)")
    yield "scores", figure


def _draw_scores(axes: Axes, groups: list[Group], styles: list[int]) -> None:
    for row, (group, style) in enumerate(zip(groups, styles, strict=True)):
        colour, iqm = _COLOURS[style], group.iqm
        if iqm.low is not None and iqm.high is not None:
            axes.barh(row, iqm.high - iqm.low, 0.5, left=iqm.low, color=colour, alpha=0.3)
        axes.plot(np.array([iqm.value] * 2), [row - 0.3, row + 0.3], color=colour, linewidth=2)
        scores = [run["score"] for run in group.runs]
        spread = np.linspace(-0.25, 0.25, len(scores) + 2)[1:-1]  # so that equal scores all show
        axes.plot(scores, row + spread, "o", color=colour, markersize=3)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(groups)), [_wrapped(group.label, 45) for group in groups])
    axes.invert_yaxis()


def pareto_figure(front: Front) -> Figure:
    """A panel for each pair of the first objectives. Small dots are runs, and marks their means."""
    names = axis_names(asdict(front))[:_MAX_OBJECTIVES]
    pairs = list(itertools.combinations(range(len(names)), 2))
    rows, columns = math.ceil(len(pairs) / 3), min(len(pairs), 3)
    size = max(3.3 * columns, 5.6), 3.2 * rows + 0.5 + 0.2 * len(front.points)
    figure = Figure(figsize=size, layout="constrained")
    for axes, (x, y) in zip(figure.subplots(rows, columns, squeeze=False).flat, pairs, strict=True):
        marks = []
        for index, point in enumerate(front.points):
            colour, shape = _COLOURS[index % len(_COLOURS)], _SHAPES[index % len(_SHAPES)]
            runs = np.array([run["values"] for run in point.runs])
            axes.plot(runs[:, x], runs[:, y], ".", color=colour, markersize=3, alpha=0.6)
            style = {"color": colour, "markerfacecolor": colour if point.is_on_front else "none"}
            marks += axes.plot(point.values[x], point.values[y], shape, markersize=8, **style)
        if len(front.objectives) == 2:
            edge = np.array(sorted(point.values for point in front.points if point.is_on_front))
            axes.plot(*edge.T, color="grey", linewidth=0.8, linestyle=":", zorder=0)
        axes.set(xlabel=_wrapped(names[x], 40), ylabel=_wrapped(names[y], 40))
    figure.suptitle(f"{_wrapped(front.task, 70)} (filled marks)")
    labels = [f"{_wrapped(point.label, 40 * columns + 30)} (n={point.n})" for point in front.points]
    figure.legend(marks, labels, loc="outside lower center", frameon=False)
    return figure


def _wrapped(text: str, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, width, max_lines=2, placeholder="...")
