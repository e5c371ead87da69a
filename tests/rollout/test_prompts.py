import pytest

from agent_confidence.digest import digest
from agent_confidence.errors import InputError
from agent_confidence.models.engine import Generation
from agent_confidence.rollout.prompt import load_prompt
from agent_confidence.rollout.reply import read_reply
from tiny_models import chat, setting

FROZEN = {"bash": "3dca73b696fd36a8", "sql": "9b8f8496aa6d0171", "python": "b1be0e5d78de2cb2"}


@pytest.mark.parametrize("env", FROZEN)
def test_the_prompts_are_frozen(env):
    """A change would orphan the reference run, and every user's stored episodes."""
    assert digest(load_prompt(setting(env=env)).model_dump()) == FROZEN[env]


@pytest.mark.parametrize("env", FROZEN)
def test_the_examples_use_the_action_syntax(env):
    replies = [m.content for m in load_prompt(setting(env=env)).example if m.role == "assistant"]
    read = [
        read_reply(chat(), Generation(chat().encode(r), [], [], [], "action"), 1) for r in replies
    ]
    assert all(reply.action and reply.boundaries.reasoning for reply in read)
    assert read[-1].action == "submit"


@pytest.mark.parametrize("template", ["Task", "{{ txt }}", "{{ text"])
def test_a_template_that_would_hide_the_task_is_refused(tmp_path, template):
    (tmp_path / "mine.yaml").write_text(f"system: Hello.\ntask: '{template}'")
    with pytest.raises(InputError, match="mine.yaml.*task"):
        load_prompt(setting(prompt=tmp_path / "mine.yaml"))
