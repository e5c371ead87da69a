import pytest

from agent_confidence.transcript import Message, ToolCall, Transcript


@pytest.fixture(scope="session")
def run():
    """A transcript of messages, or of (role, content, *tool calls)."""

    def message(role, content, *calls):
        calls = [ToolCall(name=name, arguments=arguments) for name, arguments in calls]
        return Message(role=role, content=content, tool_calls=calls)

    def make(*messages, id="r#0", success=None):
        messages = [m if isinstance(m, Message) else message(*m) for m in messages]
        return Transcript(
            id=id, task="r", group="g", success=success, messages=messages, source="log, line 3"
        )

    return make
