"""Fills the page's template, which escapes everything but the figures, and writes the page.

The page ends in a checksum, by which we know one that we may replace. The manifest does not list
it: only the job that holds an output may write that.
"""

import hashlib
import os
from collections.abc import Iterable
from importlib.metadata import version

import jinja2
from markupsafe import Markup

from disttrain.environment import claims_folder
from disttrain.errors import OutputError
from disttrain.locations import Location
from disttrain_worker.report import cards, charts, drift, effects, facts, figures, search, tables
from disttrain_worker.report.cards import Card, CodeBlock, Figure, pairs
from disttrain_worker.report.published import Published
from disttrain_worker.report.wording import moment
from disttrain_worker.storage import Store, join, store_for

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("disttrain_worker.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
NAME = "report.html"


def render(published: Published) -> str:
    sections: dict[str, Iterable[Card]] = {
        "What was measured" if published.metrics else "What was read": [
            pairs("The task", facts.task(published)),
            tables.rows(published),
        ],
        "How good it is": [
            tables.metrics(published),
            tables.classes(published),
            tables.quantiles(published),
            *figures.quality(published),
        ],
        "Drift": drift.cards(published.drift),
        "The search": search.cards(published),
        "Segments": tables.segments(published),
        "What drives it": effects.cards(published),
        "How it learned": [
            *figures.learning(published),
            *figures.importance(published),
            tables.columns(published),
        ],
        "The parts": figures.partition(published),
        "The run": [
            pairs("In numbers", facts.run(published)),
            tables.files(published),
            pairs("Why it restarted", facts.restarts(published)),
            *figures.work(published),
        ],
        "Provenance": [
            CodeBlock(
                "Spec", "Fields that are left out had their defaults.", facts.spec(published)
            ),
            pairs("Parameters", facts.parameters(published)),
            pairs("Inputs", facts.inputs(published)),
        ],
    }
    return fill(
        sections,
        kind=published.task,
        title=published.job,
        subtitle=f"{published.location} · finished {moment(published.finished_at)}",
        gate=facts.gate(published),
        headlines=list(facts.headlines(published)),
        notes=published.notes,
    )


def fill(sections: dict[str, Iterable[Card]], **top: object) -> str:
    """`top` is what stands above the sections; see page.html."""
    laid_out = {title: cards.in_pairs(filter(None, found)) for title, found in sections.items()}
    return _TEMPLATES.get_template("page.html").render(
        sections={title: found for title, found in laid_out.items() if found},
        image=_image,
        version=version("disttrain"),
        **top,
    )


def _image(figure: Figure) -> Markup:
    width = charts.WHOLE if figure.wide else charts.HALF
    return charts.svg(figure.title, figure.draw, width, figure.height)


def default_destination(output: str) -> str:
    """Beside the model, unless that is in a bucket, where a browser could not open it."""
    place = Location.parse(output)
    if place.scheme == "pvc":
        output = join(str(claims_folder(os.environ)), place.root, place.path)
    return join(output, NAME) if place.scheme in ("", "pvc") else NAME


def write_page(location: str, page: str) -> None:
    if not location.endswith((".html", ".htm")):  # nor can it then take a result's name
        raise OutputError(f"--to takes the name of an .html file, not {location}")
    store, content = store_for(location), page.encode()
    content += _seal(content)
    if _is_ours(store, location):
        store.write(location, content)
    elif not store.create(location, content):
        raise OutputError(
            f"{location} is in the way: it is no report of disttrain's, or has been changed;"
            " move it, or name another file with --to"
        )


def _is_ours(store: Store, location: str) -> bool:
    content, length = store.get(location) or b"", len(_seal(b""))
    return content[-length:] == _seal(content[:-length])


def _seal(content: bytes) -> bytes:
    return f"<!-- disttrain report, SHA-256 {hashlib.sha256(content).hexdigest()} -->\n".encode()
