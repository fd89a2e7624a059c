"""A comparison's scores as a LaTeX table."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from lightning_rl.experiment.comparison import tables

_COMMANDS = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    # In braces, these start no optional argument after `\\`, and join no ligature.
    **{letter: f"{{{letter}}}" for letter in "[]*`'"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
# What pdfLaTeX has only as maths. Its other Greek capitals look like Latin ones.
_SYMBOLS = {"≤": "leq", "≥": "geq", "≈": "approx", "≠": "neq", "∞": "infty"}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
for _letter in _GREEK:
    _name = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    _SYMBOLS[_letter] = _name.title() if _letter.isupper() else _name
_COMMANDS |= {letter: f"\\ensuremath{{\\{name}}}" for letter, name in _SYMBOLS.items()}
_RULES = "".join(f"\\providecommand{{\\{x}rule}}{{\\hline}}" for x in ("top", "mid", "bottom"))


def escape(text: str) -> str:
    """LaTeX that prints `text` on one line, and runs none of it."""
    escaped = "".join(_COMMANDS.get(x, x) if x.isprintable() else " " for x in text)
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # `--` would be a dash


def as_latex(result: Mapping[str, Any]) -> str:
    """One `tabular`, with a row for each group on each task. It uses booktabs if that is loaded."""
    blocks = {
        task: _scores(result, task) for task in dict.fromkeys(x["task"] for x in result["groups"])
    }
    header = max((table.header for table in blocks.values()), key=len)
    lines = [
        _comment(tables.headline(result)),
        *(_comment(f"Warning: {warning}") for warning in result["warnings"]),
        f"{_RULES}%",
        f"\\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        _row([escape(cell[0].upper() + cell[1:]) for cell in header]),
    ]
    for task, table in blocks.items():
        lines.append(r"\midrule")
        if len(blocks) > 1:
            lines.append(_row([f"\\multicolumn{{{len(header)}}}{{l}}{{\\emph{{{escape(task)}}}}}"]))
        lines += [_row([escape(label), *map(_numbers, cells)]) for label, *cells in table.rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _scores(result: Mapping[str, Any], task: str) -> tables.Table:
    """The task's scores, and beside them the steps to any threshold."""
    groups = [group for group in result["groups"] if group["task"] == task]
    scores = tables.score_table(groups)
    if groups[0]["reached"] is None:
        return scores
    reached = tables.threshold_table(groups, result["threshold"])
    rows = [ours + theirs[1:3] for ours, theirs in zip(scores.rows, reached.rows, strict=True)]
    return tables.Table(scores.header + reached.header[1:3], rows)


def _comment(text: str) -> str:
    """TeX reads nothing in a comment, which only the end of the line can end."""
    return "% " + "".join(letter if letter.isprintable() else " " for letter in text)


def _numbers(cell: str) -> str:
    return cell.replace("-", "$-$")


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
