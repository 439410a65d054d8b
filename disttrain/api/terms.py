"""Errors in the terms of a Python call, and not in those of a manifest or the command line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from disttrain.errors import JobError, JobFailedError

_OPTIONS = {
    "anew with --replace": "anew with replace=True",
    "its jobs with --job": "its jobs with name=",
    "with --set metadata.name=": "with name=",
    "or give --claims DIR": "or give claims=",
}
# A quoted text or a path counts as one word, so a column named 'edgeType' keeps its name.
_WORD = re.compile(r"(?<!\w)'[^']*'|[\w/-]+")


class PythonTerms:
    """Rewrites an error so that it names fields, options and frames as the caller wrote them."""

    def __init__(self) -> None:
        self.fields: dict[str, str] = {}  # the caller's spelling, by the name in camel case
        self.frames: dict[str, str] = {}  # such as `the train frame`, by its staged file

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        try:
            yield
        except JobError as error:
            text, message = str(error), error.message
            if not isinstance(error, JobFailedError):  # whose message may be a user's own
                message = _WORD.sub(lambda word: self.fields.get(word[0], word[0]), message)
                text = text.replace(error.message, message, 1)
            for old, new in (_OPTIONS | self.frames).items():
                text, message = text.replace(old, new), message.replace(old, new)
            error.args, error.message = (text,), message
            raise
