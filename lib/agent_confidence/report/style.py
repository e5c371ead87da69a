"""How every figure looks, and how it is saved. Nothing here changes matplotlib's global state."""

import textwrap
from collections.abc import Callable
from functools import wraps
from io import BytesIO
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agent_confidence.digest import derived_seed
from agent_confidence.features import METHODS
from agent_confidence.report.inputs import is_control
from agent_confidence.report.layout import one_line

Arguments = ParamSpec("Arguments")
Drawn = TypeVar("Drawn")

PAGE_WIDTH = 7.0
"""Inches across both columns of a paper."""
PANELS_ACROSS = 4
GUIDE, BAND = "#8c8c8c", "#e3e3e3"

_RC: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "text.parse_math": False,  # A `$` in a name is text.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


class Look(NamedTuple):
    """Keywords for `Axes.plot`. Marker and line repeat what the colour says, for print in grey."""

    color: str
    marker: str
    linestyle: Any


# The colours are from Okabe and Ito's and Paul Tol's palettes for colour-blind readers.
_PAPER_LOOKS = {
    "logprob": Look("#555555", "v", ":"),
    "htc": Look("#E69F00", "s", "-."),
    "ltd": Look("#009E73", "D", "--"),
    "arp": Look("#0072B2", "o", "-"),
}
_OTHER_COLORS = (
    "#D55E00", "#CC79A7", "#56B4E9", "#882255", "#999933", "#000000", "#44AA99", "#AA4499",
)  # fmt: skip
_OTHER_MARKERS = ("^", "P", "X", "*", "p", "<", ">", "h")
OUTCOMES = {1: ("Success", "#332288"), 0: ("Failure", "#CC6677")}


def method_look(method: str) -> Look:
    """The same in every figure, whichever other methods it shows."""
    if method in _PAPER_LOOKS:
        return _PAPER_LOOKS[method]
    if is_control(method):
        index = list(METHODS).index(method)
        return Look(GUIDE, "o", (0, (1 + 2 * (index % 4), 1 + 2 * (index // 4 % 2))))
    added = [name for name, m in METHODS.items() if name not in _PAPER_LOOKS and not m.control]
    index = added.index(method) if method in added else derived_seed(method)
    color = _OTHER_COLORS[index % len(_OTHER_COLORS)]
    return Look(color, _OTHER_MARKERS[index % len(_OTHER_MARKERS)], (0, (6, 1, 1, 1, 1, 1)))


def styled(draw: Callable[Arguments, Drawn]) -> Callable[Arguments, Drawn]:
    """Run with our style in place of the user's, which is put back afterwards."""

    @wraps(draw)
    def in_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Drawn:
        with style.context(["default", _RC]):
            return draw(*args, **kwargs)

    return in_style


class _NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, which would keep every figure alive."""

    @styled
    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png", dpi=130)
        return buffer.getvalue()


def new_figure(width: float, height: float, title: str = "") -> Figure:
    figure = _NotebookFigure(figsize=(width, height), layout="constrained")
    if title:
        figure.suptitle("\n".join(wrap(line, int(width * 12)) for line in title.split("\n")))
    return figure


def new_panels(
    titles: list[str], height: float, heading: str = "", **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, in rows that are as even as can be."""
    down = ceil(len(titles) / PANELS_ACROSS)
    across = ceil(len(titles) / down)
    figure = new_figure(min(PAGE_WIDTH, 2 + 1.6 * across), 0.4 + height * down, heading)
    panels = list(figure.subplots(down, across, squeeze=False, **shared).flat)
    for index, axes in enumerate(panels):
        if index < len(titles):
            axes.set_title("\n".join(wrap(line, 24) for line in titles[index].split("\n")))
        else:
            axes.remove()
            panels[index - across].tick_params(labelbottom=True)
    return figure, panels[: len(titles)]


def with_key(figure: Figure, loc: Any = "outside upper center") -> Figure:
    """Add one legend for all the panels, with each label once."""
    key = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    width = 0.55 + 0.06 * max(map(len, key))
    rows = ceil(len(key) / max(figure.get_figwidth() // width, 1))
    columns, labels = ceil(len(key) / rows), [wrap(label, 40) for label in key]
    figure.legend(key.values(), labels, loc=loc, ncols=columns)
    return figure


def wrap(text: str, characters: int) -> str:
    return textwrap.fill(one_line(text), characters)


@styled
def save_figure(figure: Figure, stem: Path) -> list[Path]:
    """Write STEM.png and STEM.pdf. The same figure gives the same bytes."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    png, pdf = (stem.with_name(f"{stem.name}.{suffix}") for suffix in ("png", "pdf"))
    figure.savefig(png, dpi=200, metadata={"Software": None})
    # Keeping the layout just found makes the two files alike, and saves finding it again.
    figure.set_layout_engine("none")
    figure.savefig(pdf, metadata={"CreationDate": None, "Creator": None, "Producer": None})
    return [png, pdf]
