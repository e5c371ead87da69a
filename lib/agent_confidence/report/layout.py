"""A table with spanning headers and notes, and its forms: Markdown, LaTeX, plain text and CSV."""

import re
import textwrap
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

TEXT_WIDTH = 100
GAP = "  "

_ID_COLUMNS = ["episode", "task", "group"]
_FORMULA = r"'*\s*[-=+@]"  # Text that has a `'` already gets another, so that it can be read back.
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        # At the start of a row, the rule or line break before it would read these as its own.
        "[": "{[}",
        "*": "{*}",
    }
)


class Cell(NamedTuple):
    text: str
    span: int = 1


Row = list[Cell]


def cells(*texts: str) -> Row:
    return [Cell(text) for text in texts]


@dataclass(frozen=True)
class Panel:
    """One grid of a table. Its first column names the rows; its last header has no spans."""

    title: str
    headers: list[Row]
    rows: list[Row]


@dataclass(frozen=True)
class Table:
    """A notebook shows it as Markdown. Every form escapes its text, so names stay text."""

    number: int
    caption: str
    panels: list[Panel]
    notes: list[str]
    frame: pd.DataFrame
    """The same figures, unrounded, in one rectangle."""

    def markdown(self) -> str:
        parts = [f"**Table {self.number}.** {_markdown(self.caption)}"]
        for title, panel in self._titled():
            parts += [f"**{_markdown(title)}**", _markdown_grid(panel)]
        parts.append("\n".join(f"- {_markdown(note)}" for note in self.notes))
        return "\n\n".join(parts).rstrip() + "\n"

    def latex(self) -> str:
        """A `table*` float, for `\\input` in a document that loads booktabs and graphicx."""
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table*}",
            r"\centering\footnotesize",
        ]
        lines += [r"\setlength{\tabcolsep}{4pt}", rf"\caption{{{_latex(self.caption)}}}"]
        for title, panel in self._titled():
            lines += [rf"\par\medskip {_latex(title)}\par\smallskip", *_latex_grid(panel)]
        lines.append(r"\par\medskip\raggedright")
        lines += [rf"{_latex(note)}\par" for note in self.notes]
        return "\n".join([*lines, r"\end{table*}", ""])

    def text(self) -> str:
        """For a terminal of 100 columns."""
        parts = [_fill(f"Table {self.number}. {self.caption}")]
        parts += [f"{_fill(title)}\n{_text_grid(panel)}" for title, panel in self._titled()]
        parts.append(paragraphs(self.notes))
        return "\n\n".join(parts).rstrip() + "\n"

    def csv(self) -> str:
        return csv_text(self.frame)

    def files(self, stem: str) -> dict[str, str]:
        """Each form's text, by the name of its file."""
        forms = {"csv": self.csv, "md": self.markdown, "tex": self.latex, "txt": self.text}
        return {f"{stem}.{suffix}": form() for suffix, form in forms.items()}

    def _repr_markdown_(self) -> str:
        return self.markdown()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.text())

    def _titled(self) -> list[tuple[str, Panel]]:
        return [(f"({chr(ord('a') + i % 26)}) {p.title}", p) for i, p in enumerate(self.panels)]


def csv_text(frame: pd.DataFrame) -> str:
    """CSV without the index. Text that a spreadsheet would run as a formula gets a leading `'`."""

    def as_text(value: object) -> object:
        is_formula = isinstance(value, str) and re.match(_FORMULA, value)
        return f"'{value}" if is_formula else value

    return frame.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """What `csv_text` wrote. Ids stay text, and lose the `'` that it gave them."""
    frame = pd.read_csv(path, dtype=dict.fromkeys(_ID_COLUMNS, str), keep_default_na=False)
    for column in frame.columns.intersection(_ID_COLUMNS):
        frame[column] = frame[column].str.replace(f"^'(?={_FORMULA})", "", regex=True)
    return frame


def paragraphs(notes: list[str]) -> str:
    """A list for a terminal."""
    return "".join(_fill(f"- {note}", indent="  ") + "\n" for note in notes)


def one_line(text: str) -> str:
    """Line breaks and a terminal's control codes become spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _placed(row: Row) -> list[tuple[Cell, slice]]:
    """Each cell with the columns that it covers."""
    ends = accumulate(cell.span for cell in row)
    return [(cell, slice(end - cell.span, end)) for cell, end in zip(row, ends, strict=True)]


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", one_line(text))


def _markdown_grid(panel: Panel) -> str:
    def line(row: Row, emphasis: str = "") -> str:
        texts = [cell.text and f"{emphasis}{_markdown(cell.text)}{emphasis}" for cell in row]
        padded = (
            f" {text} " + "| " * (cell.span - 1) for text, cell in zip(texts, row, strict=True)
        )
        return f"|{'|'.join(padded)}|"

    first, *others = panel.headers
    rule = "| :-- |" + " --: |" * (len(panel.headers[-1]) - 1)
    return "\n".join([line(first), rule, *(line(h, "**") for h in others), *map(line, panel.rows)])


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX))


def _latex_grid(panel: Panel) -> list[str]:
    def line(row: Row) -> str:
        texts = (
            rf"\multicolumn{{{span}}}{{c}}{{{_latex(text)}}}" if span > 1 else _latex(text)
            for text, span in row
        )
        return " & ".join(texts) + r" \\"

    *spanning, header = panel.headers
    lines = [
        _SHRINK_TO_FIT + "{%",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
    ]
    for row in spanning:
        rules = (rf"\cmidrule(lr){{{at.start + 1}-{at.stop}}}" for c, at in _placed(row) if c.text)
        lines += [line(row), " ".join(rules)]
    lines += [line(header), r"\midrule", *map(line, panel.rows)]
    return [*lines, r"\bottomrule", r"\end{tabular}}"]


def _fill(text: str, indent: str = "") -> str:
    return textwrap.fill(
        one_line(text), TEXT_WIDTH, subsequent_indent=indent, break_on_hyphens=False
    )


def _text_grid(panel: Panel) -> str:
    widths = _column_widths(panel)

    def lines(row: Row) -> list[str]:
        rooms = [_room(widths[columns]) for _, columns in _placed(row)]
        wrapped = [
            textwrap.wrap(one_line(c.text), room) for c, room in zip(row, rooms, strict=True)
        ]
        return [
            GAP.join([first.ljust(rooms[0]), *map(str.rjust, others, rooms[1:])]).rstrip()
            for first, *others in zip_longest(*wrapped, fillvalue="")
        ]

    head, body = (
        [line for row in rows for line in lines(row)] for rows in (panel.headers, panel.rows)
    )
    return "\n".join([*head, "-" * _room(widths), *body])


def _column_widths(panel: Panel) -> list[int]:
    """Wide enough for every cell that spans one column; the widest then yield until all fit."""
    widths = [1] * len(panel.headers[-1])
    for row in panel.headers + panel.rows:
        for cell, columns in _placed(row):
            if cell.span == 1:
                widths[columns.start] = max(widths[columns.start], len(cell.text))
    # A wider gap sets each group of columns apart from the one before.
    for row in panel.headers[:-1]:
        for cell, columns in _placed(row):
            widths[columns.start] += 3 * (cell.span > 1)
    while _room(widths) > TEXT_WIDTH and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    return widths


def _room(widths: list[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)
