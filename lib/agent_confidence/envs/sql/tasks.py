"""SQL tasks, and the dumps that hold their databases."""

import re
from pathlib import Path

from pydantic import Field

from agent_confidence.digest import digest
from agent_confidence.envs.base import Task
from agent_confidence.envs.data import intercode_file
from agent_confidence.envs.task_files import read_tasks
from agent_confidence.errors import InputError

INTERCODE_TASKS = "data/sql/spider/ic_spider_dev.json"
INTERCODE_DUMP = "data/sql/spider/ic_spider_dbs.sql"
MAX_DUMP_MEGABYTES = 256

PAPER_EXCLUDES = frozenset(map(str, [
    54, 83, 164, 178, 225, 271, 301, 531, 638, 700, 704, 710, 798, 802, 803, 850, 892, 942, 967,
]))  # fmt: skip
"""The tasks that the paper's Appendix D leaves out."""


class SqlTask(Task):
    db: str = Field(min_length=1)
    """The database that the episode starts in."""
    dump: str | None = None
    """The SQL file that makes it, relative to the task file. By default, InterCode's."""
    db_tables: dict[str, list[str]] | None = None
    """Each table's columns, for `show_schema`."""

    @property
    def group(self) -> str:
        return digest(self.db.lower(), "".join(self.gold.lower().split()).rstrip(";"))


def load_tasks(source: str) -> list[SqlTask]:
    if source == "starter":
        raise InputError("there are no starter tasks for SQL: use `intercode` or a task file")
    return read_tasks(intercode_file(INTERCODE_TASKS) if source == "intercode" else source, SqlTask)


def dump_path(task: SqlTask, source: str) -> Path:
    if task.dump is None:
        return intercode_file(INTERCODE_DUMP)
    return (Path(source).expanduser().parent / Path(task.dump).expanduser()).resolve()


def read_dump(path: Path) -> bytes:
    """The dump's statements, the same whichever system's editor saved them."""
    try:
        with path.open("rb") as file:  # as bytes, since a dump may hold binary values
            script = file.read(MAX_DUMP_MEGABYTES * 2**20 + 1)
    except OSError as error:
        raise InputError(f"{path}: can't read this dump: {error.strerror}") from None
    if len(script) > MAX_DUMP_MEGABYTES * 2**20:
        raise InputError(f"{path}: the dump is larger than the limit of {MAX_DUMP_MEGABYTES} MB")
    if b"\0" in script[:1000]:
        raise InputError(f"{path}: the dump is not UTF-8 text; unpack it, or save it as UTF-8")
    script = script.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    if found := re.search(rb"(?im)^DELIMITER +\S+$", script):
        line = script.count(b"\n", 0, found.start()) + 1
        raise InputError(
            f"{path}, line {line}: DELIMITER is a command of the mysql client, not SQL. "
            "Make the dump with --skip-triggers and without --routines."
        )
    return script
