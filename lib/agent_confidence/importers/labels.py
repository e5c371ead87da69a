"""Labels from a CSV of ids, as people and spreadsheets save it."""

import csv
import io
import re
import reprlib
from pathlib import Path

from agent_confidence.errors import InputError
from agent_confidence.user_files import read_text

ID_COLUMNS = ("id", "run_id", "run")
LABEL_COLUMNS = ("success", "label", "resolved", "passed", "correct", "outcome")
WORDS = {
    **dict.fromkeys(["true", "yes", "y", "pass", "passed", "success", "correct"], True),
    **dict.fromkeys(["false", "no", "n", "fail", "failed", "failure", "incorrect"], False),
}

Rows = list[tuple[int, list[str]]]


def as_label(word: str) -> bool | None:
    """None for a word that is not plainly a success or a failure."""
    word = word.strip().lower()
    return word[0] == "1" if re.fullmatch(r"[01]([.,]0+)?", word) else WORDS.get(word)


def read_labels(path: str | Path) -> dict[str, bool]:
    """The label of each id. A row whose label is empty gives none."""
    (header_line, header), *rows = _table(path)
    id_column, label_column = (
        _column(header, names, f"{path}, line {header_line}")
        for names in (ID_COLUMNS, LABEL_COLUMNS)
    )
    labels: dict[str, tuple[bool, int]] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise InputError(f"{where}: more cells than the header has (an id may need quotes)")
        if _names(cells) == header:  # files joined end to end
            continue
        if len(cells) <= id_column or not cells[id_column]:
            raise InputError(f"{where}: the id is missing")
        if len(cells) <= label_column:
            raise InputError(f"{where}: the row ends before its label: {reprlib.repr(cells)}")
        # Our own tables put a `'` before text that a spreadsheet would take for a formula.
        run_id, word = re.sub(r"^'(?=[=+@-])", "", cells[id_column]), cells[label_column]
        if not word:
            continue
        if (label := as_label(word)) is None:
            raise InputError(
                f"{where}: unknown label {reprlib.repr(word)}: write true or false, yes or no, "
                "1 or 0, pass or fail, or leave it empty"
            )
        first, first_line = labels.setdefault(run_id, (label, line))
        if first != label:
            raise InputError(f"{where}: {run_id!r} has the opposite label on line {first_line}")
    if not labels:
        raise InputError(f"{path}: the file holds no labels")
    return {run_id: label for run_id, (label, _) in labels.items()}


def _table(path: str | Path) -> Rows:
    """The rows from the header on, split at the separator with which there is a header."""
    text = read_text(path)
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
        )
        rows: Rows = []
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if rows and any(cells):
                    rows.append((reader.line_num, cells))
                elif {*(names := _names(cells))} & {*ID_COLUMNS} and {*names} & {*LABEL_COLUMNS}:
                    rows.append((reader.line_num, names))
        except csv.Error as error:
            if rows:
                where = f"{path}, line {reader.line_num}"
                raise InputError(f"{where}: not valid CSV: {error} (check the quotes)") from None
        if rows:
            return rows
    raise InputError(
        f"{path}: found no header row with the columns `id` and `success` "
        f"(or, for the latter, one of {', '.join(LABEL_COLUMNS[1:])})"
    )


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]


def _column(header: list[str], names: tuple[str, ...], where: str) -> int:
    found = [name for name in header if name in names]
    if len(found) > 1:
        raise InputError(f"{where}: keep only one of the columns {', '.join(found)}")
    return header.index(found[0])
