"""Fills the page's template. Whatever is not a figure is escaped there."""

from importlib.metadata import version

import jinja2

from disttrain_worker.report import facts, figures, wording
from disttrain_worker.report.published import Published

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("disttrain_worker.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(published: Published) -> str:
    return _TEMPLATES.get_template("page.html").render(
        published=published,
        facts=facts,
        figures=figures,
        wording=wording,
        version=version("disttrain"),
    )
