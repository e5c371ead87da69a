"""Another agent's run, as plain text, whichever tool logged it."""

from typing import Literal

from agent_confidence.episode import Record


class ToolCall(Record):
    name: str
    arguments: str
    """As the agent wrote them; JSON, as a rule."""


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: list[ToolCall] = []
    name: str | None = None
    """In a tool's message: the tool that answers."""
    error: bool = False
    """Whether the log marks this answer to an action as an error."""


class Transcript(Record):
    """A run. Its messages are all that a model is shown of it, and hold no reward or gold."""

    id: str
    """Unique among the runs read together; it includes the trial."""
    task: str
    """Shared by the trials of one task."""
    group: str
    """Shared by the tasks that the log shows to have the same gold; otherwise the task."""
    success: bool | None
    """None where the run has no label."""
    messages: list[Message]
    """At least one is the assistant's."""
    source: str
    """The file, and the line or record."""
