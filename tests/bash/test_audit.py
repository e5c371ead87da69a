"""The audit finds each kind of fault by running the gold."""

from contextlib import closing

import pytest

from agent_confidence.envs.bash import BashEnvironment, BashTask
from agent_confidence.envs.sandbox import Entry
from agent_confidence.errors import HarnessFault
from agent_confidence.params import EnvParams, Limits

FILES = [Entry(path="/d/a", text="one\n"), Entry(path="/d/b", text="two\n")]


@pytest.fixture(scope="module")
def env():
    with BashEnvironment(EnvParams(env="bash", tasks="unread", limits=Limits(seconds=0.3))) as env:
        yield env


@pytest.mark.parametrize(
    ("gold", "kinds"),
    [
        ("ls -l /d", []),
        ("diff /d/a /d/b", []),
        ("find /d -name absent", ["vacuous"]),
        ("date +%s", ["unstable_gold"]),
        ("date >/d/a", ["unstable_gold"]),
        ("no-such-tool /d | sort", ["missing_tool"]),
        ("find /d -exec no-such-tool {} +", ["missing_tool"]),
        ("ls /d | xargs -n1 no-such-tool", ["missing_tool"]),
        ("find absent", ["broken_gold"]),
        ("cat /d/absent | wc -l", ["broken_gold"]),
        ("tar cf /all.tar /d", []),
        ("bind -l", []),
        ("if then", ["broken_gold"]),
        ("curl --version >/dev/null 2>&1; echo done", ["needs_network"]),
        ("find /d -type f -mmin -60", ["depends_on_age"]),
        ("find /d -type f -mtime +7 -delete", ["vacuous", "depends_on_age"]),
        ("find /d -cmin -60", ["depends_on_age"]),
    ],
)
def test_faults_are_found_and_only_a_failing_gold_excludes(env, gold, kinds):
    findings = env.audit(BashTask(id="0", query="q", gold=gold, files=FILES))
    assert [finding.kind for finding in findings] == kinds
    assert any(f.excludes for f in findings) == (kinds in (["missing_tool"], ["broken_gold"]))


def test_an_own_task_whose_gold_never_ends_is_excluded(env):
    (finding,) = env.audit(BashTask(id="0", query="q", gold="sleep 30"))
    assert (finding.kind, finding.excludes) == ("broken_gold", True)
    assert "time limit" in finding.detail


def test_a_gold_that_is_stopped_during_scoring_gives_no_label(env):
    task = BashTask(id="0", query="q", gold="sleep 30")
    with closing(env.start(task)) as session, pytest.raises(HarnessFault, match="time limit"):
        session.score()


def test_intercodes_tasks_are_flagged_and_kept(intercode):
    expected = {
        "1:33": [], "2:42": ["unstable_gold"], "2:23": ["vacuous"], "2:18": ["depends_on_age"],
        "2:4": ["broken_gold"], "3:59": [], "4:8": [],
    }  # fmt: skip
    with BashEnvironment(EnvParams(env="bash")) as env:
        tasks = {task.id: task for task in env.tasks()}
        found = {name: env.audit(tasks[name]) for name in expected}
    assert len(tasks) == env.paper_task_count
    assert {name: [finding.kind for finding in found[name]] for name in found} == expected
    assert not any(finding.excludes for findings in found.values() for finding in findings)
