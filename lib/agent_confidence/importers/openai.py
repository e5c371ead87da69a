"""Records with OpenAI-style `messages`, from any agent."""

import reprlib
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator

from agent_confidence.digest import digest
from agent_confidence.importers.base import Run, Skipped
from agent_confidence.importers.chat import as_text, read_messages
from agent_confidence.importers.labels import as_label
from agent_confidence.importers.log_file import Entry, LogFile

LABEL_FIELDS = ("success", "resolved", "label")


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    messages: list[Any]
    id: str | None = Field(None, validation_alias=AliasChoices("id", "run_id"))
    task: str | None = Field(None, validation_alias=AliasChoices("task_id", "instance_id", "task"))
    trial: str | None = Field(None, validation_alias=AliasChoices("trial", "epoch"))
    group: str | None = None
    gold: Any = None
    reward: float | None = None
    error: Any = None

    @field_validator("id", "task", "trial", "group", mode="before")
    @classmethod
    def _whole(cls, value: Any) -> Any:
        """pandas writes 3 as 3.0 in a column with gaps."""
        return int(value) if isinstance(value, float) and value.is_integer() else value


def recognises(log: LogFile) -> bool:
    return any(entry.has("messages") for entry in _entries(log))


def read(log: LogFile) -> Iterator[Run | Skipped]:
    for number, entry in enumerate(_entries(log), 1):
        record = entry.parse(_Record)
        if record.id:
            run_id = f"{record.id}/{record.trial}" if record.trial else record.id
        elif record.task and record.trial:
            run_id = f"{log.name}/{record.task}/{record.trial}"
        else:
            run_id = f"{log.name}/{number}"
        messages = read_messages(record.messages, entry.source)
        if record.error:
            yield Skipped(run_id, entry.source, "their records have an `error`")
            continue
        prompt = takewhile(lambda message: message.role != "assistant", messages)
        task = record.task or (record.trial and record.id) or digest([m.content for m in prompt])
        gold = as_text(record.gold).split()
        group = record.group or (digest(gold) if gold else None)
        run = Run(run_id, entry.source, task, messages, group)
        yield _labelled(run, entry.value, record.reward).if_attempted()


def _entries(log: LogFile) -> list[Entry]:
    """The records, also where they are wrapped, as in {"model": ..., "runs": [...]}."""
    if len(log.records) == 1 and log.records[0].has() and not log.records[0].has("messages"):
        lists = [
            list(child.children())
            for child in log.records[0].children()
            if isinstance(child.value, list)
        ]
        runs = [entries for entries in lists if any(entry.has("messages") for entry in entries)]
        if runs:
            return [entry for entries in runs for entry in entries]
    return log.records


def _labelled(run: Run, record: dict[str, Any], reward: float | None) -> Run:
    words = {key: word for key in LABEL_FIELDS if (word := as_text(record.get(key)).strip())}
    for key, word in words.items():
        if as_label(word) is None:
            run.doubt = f"`{key}` is {reprlib.repr(record[key])}, and not true or false"
    return run.rewarded(reward, *map(as_label, words.values()))
