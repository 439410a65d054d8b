"""A report as a parser sees it."""

from html.parser import HTMLParser
from pathlib import Path

from disttrain_worker.report.__main__ import write_report


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html = html
        self.elements = []  # tags with their attributes
        self.texts = []
        self.figures = {}  # the texts inside each chart, by its title
        self._figure = None
        self.feed(html)

    @classmethod
    def of(cls, output):
        return cls(Path(write_report(str(output))).read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "svg":
            self._figure = self.figures[dict(attributes)["aria-label"]] = []

    def handle_endtag(self, tag):
        if tag == "svg":
            self._figure = None

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            (self.texts if self._figure is None else self._figure).append(data.strip())

    def after(self, text):
        """The value that stands beside a name."""
        return self.texts[self.texts.index(text) + 1]
