"""One HTML page that holds a whole comparison and needs no other file."""

import base64
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2

from lightning_rl.experiment.comparison import tables


def as_html(result: Mapping[str, Any], figures: Mapping[str, Mapping[str, bytes]]) -> str:
    """The page for a comparison's JSON form, with the SVG files among `figures` inside it."""
    source = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    images = {
        task: {
            name.removesuffix(".svg").rpartition("-")[2]: base64.b64encode(data).decode()
            for name, data in files.items()
            if name.endswith(".svg")
        }
        for task, files in figures.items()
    }
    return template.render(
        result=result,
        headline=tables.headline(result),
        tasks=tables.task_tables(result),
        images=images,
        number=tables.number,
    )
