"""What the page shows, and how it is put together from the files beside this one."""

import base64
import hashlib
import math
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from jinja2 import StrictUndefined, Template
from pydantic import AfterValidator

from agent_confidence.episode import Record
from agent_confidence.errors import InputError
from agent_confidence.store.files import write_text

SCRIPTS = ("text.js", "episode.js", "list.js")


def _probability(value: float | None) -> float | None:
    if value is None or math.isnan(value):  # NaN is how arrays and tables say "missing".
        return None
    if not 0 <= value <= 1:
        raise ValueError(f"a confidence lies between 0 and 1, got {value}")
    return value


Confidence = Annotated[float | None, AfterValidator(_probability)]


class ShownTurn(Record):
    reply: str
    observation: str | None = None
    error: bool = False
    """Whether the observation reports an error."""
    confidence: Confidence = None
    """After this turn's action, before it runs."""


class ShownEpisode(Record):
    id: str
    task: str
    statement: str
    success: bool | None
    """None where the run has no label."""
    confidence: Confidence
    turns: list[ShownTurn]
    note: str = ""
    """A few words, such as "cut to fit" or "stopped early"."""


class Page:
    """The episodes under a title, with `notes` that hold for all of them. A notebook shows it."""

    def __init__(
        self, title: str, episodes: Sequence[ShownEpisode], notes: Sequence[str] = ()
    ) -> None:
        self.title, self.episodes, self.notes = title, episodes, notes

    def html(self) -> str:
        # Users' text goes in as JSON alone, and the scripts put it nowhere but in text nodes.
        data = {
            "title": self.title,
            "notes": list(self.notes),
            "episodes": [episode.model_dump() for episode in self.episodes],
        }
        style, script = _read("page.css"), "\n".join(map(_read, SCRIPTS))
        template = Template(_read("page.html.jinja"), autoescape=True, undefined=StrictUndefined)
        return template.render(data=data, style=style, script=script, sha256=_sha256)

    def save(self, path: Path | str) -> Path:
        path = Path(path).expanduser()
        try:
            write_text(path, self.html())
        except OSError as error:
            raise InputError(f"{path}: can't write the page: {error.strerror}") from None
        return path

    def _repr_html_(self) -> str:
        # Without allow-same-origin, the page can't reach the notebook or its kernel.
        return (
            '<iframe sandbox="allow-scripts" title="Episodes" width="100%" height="720" '
            f'style="border: 0" srcdoc="{escape(self.html())}"></iframe>'
        )


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _sha256(text: str) -> str:
    """The name by which a Content-Security-Policy allows one inline script or style."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
