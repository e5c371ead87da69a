"""A JSON or JSON Lines file as records that know their lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from agent_confidence.user_files import ModelT, parse_json, read_text, validate

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_SPREAD_OUT = re.compile(r"\s*(\[|\{ *\n)")
_TWO_RECORDS = re.compile(r"\s*[\[{][^\n]*[\]}][ \t]*\n\s*[\[{]")


@dataclass(frozen=True)
class Entry:
    """A JSON value and its place."""

    value: Any
    path: Path
    line: int
    text: str
    key: str | int | None = None
    """Its key in the parent, or its position there, from 1."""

    @property
    def source(self) -> str:
        key = "" if self.key is None else f", record {self.key!r}"
        return f"{self.path}, line {self.line}{key}"

    def has(self, *keys: str) -> bool:
        return isinstance(self.value, dict) and all(key in self.value for key in keys)

    def parse(self, model: type[ModelT]) -> ModelT:
        return validate(model, self.value, self.source)

    def children(self) -> Iterator["Entry"]:
        """The values in this array or object."""
        decode, named = json.JSONDecoder().raw_decode, isinstance(self.value, dict)

        def next_start(position: int) -> int:
            return _BETWEEN_VALUES.match(self.text, position).end()  # type: ignore[union-attr]

        line, start, end = self.line, 0, next_start(0) + 1
        for key, value in self.value.items() if named else enumerate(self.value, 1):
            if named:
                end = decode(self.text, next_start(end))[1]
            previous, start = start, next_start(end)
            end = decode(self.text, start)[1]
            line += self.text.count("\n", previous, start)
            yield Entry(value, self.path, line, self.text[start:end], key)


class LogFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem
        """Starts the ids of runs whose log doesn't tell them from another file's."""

    @cached_property
    def records(self) -> list[Entry]:
        """The lines, or an array's items. A bare conversation is one record, with `messages`."""
        text = read_text(self.path)
        named_so = self.path.suffix.lower() == ".jsonl" and not _SPREAD_OUT.match(text)
        if named_so or _TWO_RECORDS.match(text) or not text.strip():
            lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
            entries = [
                Entry(parse_json(line, self.path, n), self.path, n, line) for n, line in lines
            ]
            if all(entry.has("role") for entry in entries) and entries:  # a message a line
                entries = [replace(entries[0], value=[entry.value for entry in entries])]
        else:
            entries = [Entry(parse_json(text, self.path), self.path, 1, text)]
            if isinstance(entries[0].value, list) and not _is_conversation(entries[0].value):
                entries = list(entries[0].children())
        return [
            replace(entry, value={"messages": entry.value})
            if _is_conversation(entry.value)
            else entry
            for entry in entries
        ]


def _is_conversation(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "role" in first and "messages" not in first
