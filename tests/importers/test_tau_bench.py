import json

import pytest

from agent_confidence.importers import read_runs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def result(task_id=0, trial=0, reward=1.0, user="ann_1", gold="refund"):
    actions = [{"name": gold, "kwargs": {}}]
    task = {
        "user_id": user,
        "instruction": f"You want a {gold}.",
        "actions": actions,
        "outputs": [],
    }
    call = {"id": "a", "function": {"name": "find", "arguments": "{}"}}
    traj = [
        {"role": "user", "content": "Error: my order is wrong."},
        {"role": "assistant", "content": None, "tool_calls": [call], "function_call": None},
        {"role": "tool", "tool_call_id": "a", "name": "find", "content": "Error: no such order"},
    ]
    info = {"task": task, "reward_info": {"reward": reward, "actions": actions}}
    return {"task_id": task_id, "reward": reward, "info": info, "traj": traj, "trial": trial}


def test_only_the_label_and_group_follow_the_reward_and_gold(save):
    good, bad = read_runs([save([result(), result(1, reward=0.0, gold="exchange")])])
    assert (good.success, bad.success) == (True, False)
    assert good.messages == bad.messages and good.group != bad.group
    assert [message.error for message in good.messages] == [False, False, True]


def test_trials_share_a_task_and_domains_do_not(save):
    retail = save([result(), result(trial=1), result(1)], "retail.json")
    runs = read_runs([retail, save([result(user="bo_2")], "airline.json")])
    assert [run.id for run in runs] == ["retail/0/0", "retail/0/1", "retail/1/0", "airline/0/0"]
    assert [run.task for run in runs] == ["0:ann_1", "0:ann_1", "1:ann_1", "0:bo_2"]
    assert runs[0].group == runs[2].group != runs[3].group


def test_an_error_is_no_failure_even_with_a_label(save, tmp_path):
    crashed = result(1, reward=0.0) | {"info": {"error": "", "traceback": "..."}, "traj": []}
    (tmp_path / "labels.csv").write_text("id,success\nlog/1/0,0\n")
    with pytest.warns(UserWarning, match="1 of 2 runs skipped, as .* error: log/1/0"):
        [run] = read_runs([save([result(), crashed])], tmp_path / "labels.csv")
    assert run.success


def test_the_published_results(shared, save):
    path = shared / "runs/tau_bench_airline_tasks_0-9.json"
    runs, log = read_runs([path]), json.loads(path.read_text())
    assert (len(runs), sum(run.success for run in runs), len({r.task for r in runs})) == (40, 5, 10)
    assert [len(run.messages) for run in runs] == [len(entry["traj"]) for entry in log]
    changed = save([entry | {"reward": 1 - entry["reward"], "info": {}} for entry in log])
    for run, flipped in zip(runs, read_runs([changed]), strict=True):
        assert run.messages == flipped.messages and run.success != flipped.success
