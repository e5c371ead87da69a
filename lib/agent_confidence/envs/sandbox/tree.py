"""The files that a box starts with."""

import base64
import re
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import AwareDatetime, Field, field_validator, model_validator

from agent_confidence.episode import Record

MAX_FILE_BYTES = 64 * 2**20
RESERVED = ("bin", "dev", "lib", "lib32", "lib64", "libx32", "proc", "sbin", "sys", "usr")


class Entry(Record):
    """A file, folder or symbolic link. Missing parent folders are made."""

    path: str
    type: Literal["file", "dir", "symlink"] = "file"
    mode: str | None = Field(default=None, pattern="^[0-7]{3,4}$")
    """Octal; by default 644 for a file and 755 for a folder."""
    text: str | None = None
    base64: str | None = None
    size: int | None = Field(default=None, ge=0, le=MAX_FILE_BYTES)
    """This many bytes of `fill`."""
    fill: int = Field(default=0, ge=0, le=255)
    target: str | None = Field(default=None, pattern=r"^[^\x00]{1,1024}$")
    """Where a link points."""
    mtime: AwareDatetime | None = None
    """Without one, the entry is as new as the box."""

    @field_validator("path")
    @classmethod
    def _path_is_plain(cls, path: str) -> str:
        parts = path.split("/")[1:]
        if not re.fullmatch(r"(/[^/\0]+)+", path) or {".", ".."} & set(parts):
            raise ValueError("use an absolute path with no '.', '..' or final '/'")
        if len(path.encode()) > 1024 or any(len(part.encode()) > 255 for part in parts):
            raise ValueError("a path has at most 1024 bytes, and a name 255")
        if parts[0] in RESERVED:
            raise ValueError(f"/{parts[0]} belongs to the sandbox")
        return path

    @model_validator(mode="after")
    def _fields_suit_the_type(self) -> Self:
        contents = sum(value is not None for value in (self.text, self.base64, self.size))
        if contents > (self.type == "file"):
            raise ValueError("only a file has content, and only one of text, base64 and size")
        if (self.target is not None) != (self.type == "symlink"):
            raise ValueError("`target` and `type: symlink` go together")
        self.content()
        return self

    def content(self) -> bytes:
        if self.base64 is not None:
            return base64.b64decode(self.base64, validate=True)
        if self.size is not None:
            return bytes([self.fill]) * self.size
        return (self.text or "").encode()


def for_supervisor(tree: Sequence[Entry]) -> list[dict[str, Any]]:
    """Plain values, with parents before their children."""
    return [
        {
            "path": entry.path,
            "kind": entry.type,
            "mode": int(entry.mode or ("755" if entry.type == "dir" else "644"), 8),
            "content": entry.target or base64.b64encode(entry.content()).decode(),
            "mtime": entry.mtime.timestamp() if entry.mtime else None,
        }
        for entry in sorted(tree, key=lambda entry: entry.path)
    ]
