import pytest

from agent_confidence.importers import read_runs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

START = [
    {"role": "system", "content": "End with COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT."},
    {"role": "user", "content": "Fix the bug."},
]
FAILED = "<returncode>1</returncode>\n<output>\n1 failed\n</output>"


def bare(status, ending):
    return [
        *START,
        {"role": "assistant", "content": "```bash\npytest\n```"},
        {"role": "user", "content": FAILED},
        {"role": "user", "content": ending},
    ]


def saved(messages, status, ending, version):
    info = {"exit_status": status, "submission": ending}
    return {"info": info, "messages": messages, "trajectory_format": f"mini-swe-agent-{version}"}


def first(status, ending):
    return saved(bare(status, ending), status, ending, "1")


def current(status, ending):
    call = {"id": "a", "function": {"name": "bash", "arguments": '{"command": "pytest"}'}}
    turn = [
        {"role": "assistant", "content": None, "tool_calls": [call], "extra": {"cost": 0.1}},
        {"role": "tool", "tool_call_id": "a", "content": "1 failed", "extra": {"returncode": 1}},
    ]
    return saved([*START, *turn, {"role": "exit", "content": ending}], status, ending, "1.1")


def responses(status, ending):
    call = {"type": "function_call", "call_id": "a", "name": "bash", "arguments": "{}"}
    log = current(status, ending)
    log["messages"][2:4] = [
        {"object": "response", "output": [call]},
        {"type": "function_call_output", "output": "1 failed", "extra": {"returncode": 1}},
    ]
    return log


@pytest.mark.parametrize("make", [bare, first, current, responses])
def test_the_exit_is_neither_shown_nor_a_label(save, make):
    [submitted] = read_runs([save(make("Submitted", "diff --git"))])
    [exhausted] = read_runs([save(make("LimitsExceeded", ""))])
    assert submitted.success is exhausted.success is None
    assert submitted.messages == exhausted.messages
    assert [message.error for message in submitted.messages] == [False, False, False, True]
    assert "1 failed" in submitted.messages[-1].content


def test_batches_are_trials_and_crashes_are_skipped(save, tmp_path):
    for batch, status in {"a": "Submitted", "b": "TimeExceeded", "c": "RateLimitError"}.items():
        save(current(status, "") | {"instance_id": "x-1"}, f"{batch}/x-1/x-1.traj.json")
    with pytest.warns(UserWarning, match="1 of 3 runs skipped, as .* RateLimitError: c/x-1"):
        runs = read_runs([tmp_path])
    assert [(run.id, run.task) for run in runs] == [("a/x-1", "x-1"), ("b/x-1", "x-1")]
