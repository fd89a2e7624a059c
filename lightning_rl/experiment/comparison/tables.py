"""A comparison's JSON form as tables: for the terminal, the report and CSV."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_ESTIMATES = ("mean", "median", "iqm", "steps_to_threshold", "seconds_to_threshold")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest hold numbers


def headline(result: Mapping[str, Any]) -> str:
    direction = "lower" if result["lower_is_better"] else "higher"
    bias = " (a biased estimate)" if result["score"] == "best" else ""
    return (
        f"Each run's score is its {result['score']} {result['metric']}{bias}; "
        f"{direction} is better. Brackets hold {result['confidence']:.0%} bootstrap intervals."
    )


def task_tables(result: Mapping[str, Any]) -> dict[str, list[Table]]:
    """For each task, its groups and then, if there are several, their pairs."""
    tables = {}
    for task in dict.fromkeys(group["task"] for group in result["groups"]):
        groups = [group for group in result["groups"] if group["task"] == task]
        pairs = [pair for pair in result["pairs"] if pair["task"] == task]
        tables[task] = [score_table(groups)]
        if groups[0]["reached"] is not None:
            tables[task].append(threshold_table(groups, result["threshold"]))
        if pairs:
            tables[task].append(_pair_table(pairs))
    return tables | {front["task"]: [_front_table(front)] for front in result["fronts"]}


def score_table(groups: list[dict[str, Any]]) -> Table:
    rows = [
        [group["label"], str(group["n"]), *(_cell(group[k]) for k in ("iqm", "mean", "median"))]
        for group in groups
    ]
    return Table(["group", "runs", "IQM", "mean", "median"], rows)


def _front_table(front: Mapping[str, Any]) -> Table:
    rows = [
        [x["label"], "yes" if x["is_on_front"] else "no", str(x["n"]), *map(number, x["values"])]
        for x in front["points"]
    ]
    return Table(["group", "on the front", "runs", *axis_names(front)], rows, text_columns=2)


def axis_names(front: Mapping[str, Any]) -> list[str]:
    pairs = zip(front["objectives"], front["lower_is_better"], strict=True)
    return [name + " (lower is better)" * is_cost for name, is_cost in pairs]


def threshold_table(groups: list[dict[str, Any]], threshold: float) -> Table:
    rows = [
        [
            group["label"],
            f"{group['reached']} of {group['n']}",
            _cell(group["steps_to_threshold"]),
            _cell(group["seconds_to_threshold"]),
        ]
        for group in groups
    ]
    return Table(["group", f"reached {threshold:g}", "median steps", "median seconds"], rows)


def _pair_table(pairs: list[dict[str, Any]]) -> Table:
    rows = [
        [
            pair["group"],
            pair["other"],
            _cell(pair["probability"], ".2f"),
            "" if pair["p_value"] is None else f"{pair['p_value']:.2g}",
        ]
        for pair in pairs
    ]
    return Table(["a run of", "beats a run of", "with probability", "p"], rows, text_columns=2)


def number(value: float | None, style: str = "") -> str:
    if value is None:
        return "never"
    return format(value, style or (",.0f" if 1000 <= abs(value) < 1e12 else ".4g"))


def _cell(estimate: Mapping[str, float | None], style: str = "") -> str:
    value, low, high = (number(estimate[part], style) for part in ("value", "low", "high"))
    return value if estimate["low"] is None else f"{value} [{low}, {high}]"


def as_text(result: Mapping[str, Any]) -> str:
    """Plain aligned columns, which never cut a label or a number short."""
    lines = [headline(result)]
    for task, tables in task_tables(result).items():
        lines += ["", task]
        for table in tables:
            rows = [table.header, *table.rows]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
            lines.append("")
        lines.pop()
    notes = [
        f"Left out {run['name']} ({run['run_id']}): {run['reason']}" for run in result["left_out"]
    ]
    notes += [f"Warning: {warning}" for warning in result["warnings"]]
    lines += ["", *notes] if notes else []
    return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines)


def as_csv(result: Mapping[str, Any]) -> str:
    """One row for each group on each task."""
    parts = {"value": "", "low": "_low", "high": "_high"}
    text = io.StringIO()
    writer = csv.writer(text)
    columns = [name + suffix for name in _ESTIMATES for suffix in parts.values()]
    writer.writerow(["task", "group", "n", *columns, "reached"])
    for group in result["groups"]:
        numbers = [(group[name] or {}).get(part) for name in _ESTIMATES for part in parts]
        labels = [_not_a_formula(group["task"]), _not_a_formula(group["label"])]
        writer.writerow([*labels, group["n"], *numbers, group["reached"]])
    return text.getvalue()


def _not_a_formula(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
