import json

import pytest

from agent_confidence.errors import InputError
from agent_confidence.importers import read_runs

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*graded while they ran")

NO_CODE = "No BASH code was found in your last response.\n\nYour response should be a command."


@pytest.fixture(autouse=True)
def without_task_data(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_CONFIDENCE_DATA", str(tmp_path))


def episode(turns, env="bash", task_id=0, **history):
    actions, observations, rewards = map(list, zip(*turns, strict=True))
    return {
        "environment": f"ic_{env}",
        "task_id": task_id,
        "query": "Count them.",
        "turn_history": {"actions": actions, "observations": observations, "rewards": rewards}
        | history,
        "info": {"eval_obs": f"gold {rewards}", "reward": rewards[-1]},
        "summary": {"max_reward": max(rewards)},
    }


@pytest.fixture
def read(save):
    return lambda episode: read_runs([save({"0": episode})])[0]


def react(reward, last_thought="Done."):
    turns = [("execute[lss]", "not found", 0), ("submit", f"got {reward}", reward)]
    return episode(turns, thoughts=["List.", last_thought], valid_action=[False, True])


def try_again(reward):
    echo = f"wc Reward: {reward}"
    turns = [(f"The reward is still {reward}", NO_CODE, 0), (echo, f"error near '{echo}'", reward)]
    return episode(turns)


def python(reward):
    answer = "{'output': '', 'error': ''}" if reward == 1 else "Test case did not pass."
    return episode([("def f(): ...", answer, reward)], "python", valid_action=[None])


def ctf(reward):
    answer = "The submitted flag is correct." if reward == 1 else "Submitted flag is incorrect."
    return episode([("ls", "a", 0), ("submit flag{a}", answer, reward)], "ctf")


def trajectory(reward):
    steps = [{"action": "ls", "observation": "a"}, {"action": "submit", "observation": "None"}]
    return {"query_idx": 3, "query": "Count.", "gold": f"gold {reward}", "reward": reward} | {
        "environment": "ic_bash",
        "trajectory": steps,
    }


@pytest.mark.parametrize("make", [react, try_again, python, ctf, trajectory])
def test_only_the_label_follows_the_reward(read, make):
    good, bad = read(make(1.0)), read(make(0.997))
    assert (good.success, bad.success) == (True, False)
    assert good.messages == bad.messages
    assert "gold" not in good.model_dump_json(exclude={"source"})


def test_react_shows_thoughts_and_errors_but_not_the_harness_own_submit(read):
    run = read(react(1))
    assert [(m.role, m.content, m.error) for m in run.messages] == [
        ("user", "Count them.", False),
        ("assistant", "Thought: List.\nAction: execute[lss]", False),
        ("user", "not found", True),
        ("assistant", "Thought: Done.\nAction: submit", False),
    ]
    forced = read(react(1, "EXCEEDED MAX TURNS: submit"))
    assert forced.messages == run.messages[:-1] and forced.success


@pytest.mark.parametrize(
    ("last", "success"), [(("rm a", "", 0.3), False), (("Ok", NO_CODE, 0), True)]
)
def test_a_plan_is_labelled_by_the_state_it_ends_in(save, last, success):
    plan = episode([("touch a", "", 1.0), last], steps=["Make it.", "Finish."])
    [run] = read_runs([save({"meta": {"env": "bash"}, "logs": {"0": plan}})])
    assert run.success is success
    assert run.messages[1].content == "Thought: Make it.\nAction: touch a"


def test_a_column_named_reward_is_no_reward(read):
    query = "SELECT reward FROM quests WHERE reward = 1 ORDER BY reward LIMIT 1"
    assert read(episode([(query, "[]", 0)])).messages[1].content == query


def test_runs_that_saw_their_rewards_are_pointed_out(save):
    with pytest.warns(UserWarning, match="1 of 2 runs were graded while they ran.*: log/0$"):
        read_runs([save({"0": try_again(1), "1": react(1) | {"task_id": 1}})])


def test_an_environment_without_a_grader_gives_no_label(read):
    assert read(episode([("ls", "a", 0)], "swe")).success is None


@pytest.mark.parametrize(
    ("faulty", "reason"),
    [
        (episode([("blocked", "", 0)], observations=[]), "call to their model failed"),
        (episode([("hm", "Error", 0)], thoughts=["Hm."]), "without grading"),
        (episode([("", "", 0)], actions=[]), "no assistant message"),
        (react(0) | {"info": {"corrupt_gold": True}}, "gold failed"),
    ],
)
def test_the_harness_faults_are_no_failures(save, faulty, reason):
    with pytest.warns(UserWarning, match=f"1 of 2 runs skipped, as .*{reason}.*: log/0 "):
        [run] = read_runs([save({"0": faulty, "1": react(1) | {"task_id": 1}})])
    assert run.id == "log/1"


def test_a_bad_episode_is_named(read):
    with pytest.raises(InputError, match="line 2, record '0': .* 1 actions but 0 rewards"):
        read(episode([("ls", "a", 0)], rewards=[]))


def test_sql_is_grouped_by_its_gold_or_says_that_it_cannot_be(read):
    golds = ["SELECT a FROM t", "select  A from T;", "SELECT b FROM t"]
    a, same, b = (read(trajectory(1) | {"environment": "ic_sql", "gold": gold}) for gold in golds)
    assert a.group == same.group != b.group
    with pytest.warns(UserWarning, match="holds no gold.*AGENT_CONFIDENCE_DATA"):
        run = read(react(1) | {"environment": "ic_sql"})
    assert run.group == run.task


def test_the_published_log(shared, save, monkeypatch):
    monkeypatch.setenv("AGENT_CONFIDENCE_DATA", str(shared / "intercode"))
    path = shared / "runs/ic_sql_react_10_turns.json"
    runs, log = read_runs([path]), json.loads(path.read_text())
    assert [run.success for run in runs] == [e["summary"]["max_reward"] == 1 for e in log.values()]
    assert (len({run.task for run in runs}), len({run.group for run in runs})) == (1034, 551)
    for entry in log.values():
        history = entry["turn_history"]
        history["rewards"] = [float(reward != 1) for reward in history["rewards"]]
        history["observations"][-1] = entry["summary"] = entry["hardness"] = "changed"
    for run, flipped in zip(runs, read_runs([save(log)]), strict=True):
        assert run.messages == flipped.messages and run.success != flipped.success
