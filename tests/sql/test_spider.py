"""InterCode's own SQL tasks."""

from collections import defaultdict

import pytest

from agent_confidence.grade import play
from sql_tasks import sql_environment


@pytest.fixture(scope="module")
def environment(intercode):
    with sql_environment("intercode", show_schema=True) as environment:
        yield environment


def test_tasks_and_groups(environment):
    tasks = environment.tasks()
    assert [task.id for task in tasks] == [str(index) for index in range(1034)]
    assert len({task.group for task in tasks}) == 551
    assert not any("sqlite_sequence" in environment.statement(task) for task in tasks)


def test_the_audit_leaves_the_papers_tasks_and_their_golds_earn_1(environment):
    found, valid = defaultdict(set), []
    for task in environment.tasks():
        findings = environment.audit(task)
        for finding in findings:
            found[finding.kind].add(task.id)
        if not any(finding.excludes for finding in findings):
            valid.append(task)
    counts = {kind: len(ids) for kind, ids in found.items()}
    assert counts == {"broken_gold": 19, "listed_by_paper": 19, "vacuous": 76}
    assert found["broken_gold"] ^ found["listed_by_paper"] == {"525", "700"}
    assert len(valid) == environment.paper_task_count == 1014
    distinct = {(task.db, task.gold): task for task in valid}.values()
    assert [task.id for task in distinct if play(environment, task, [task.gold]) != 1] == []
