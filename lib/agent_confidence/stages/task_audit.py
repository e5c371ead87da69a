"""Auditing tasks by running them, once each, and choosing among the valid ones."""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

from filelock import FileLock
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from agent_confidence.digest import digest
from agent_confidence.envs.base import Environment, Finding, Task
from agent_confidence.episode import Record
from agent_confidence.errors import HarnessFault, InputError
from agent_confidence.stages.progress import progress
from agent_confidence.stages.run import Run
from agent_confidence.store.files import read_record, write_record


class Findings(Record):
    by_task: dict[str, list[Finding]] = {}
    """By the task's fingerprint."""


def audit_tasks(
    run: Run, environment: Environment[Any], tasks: Sequence[Task], expected: int
) -> Generator[tuple[Task, list[Finding]], None, None]:
    """Each task with what is wrong with it. Settings with the same limits share the findings."""
    setting = run.setting
    conditions = digest(setting.sandbox, setting.limits.model_dump(mode="json"))
    path = run.out / ".task_audits" / f"{setting.env}-{conditions}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    audit = retry(
        retry=retry_if_exception_type(HarnessFault), stop=stop_after_attempt(3), reraise=True
    )(environment.audit)
    with (
        FileLock(path.with_suffix(".lock")),
        progress(run.folder, "tasks audited", expected) as bar,
    ):
        known = dict(read_record(path, Findings).by_task) if path.exists() else {}
        before = len(known)
        try:
            for task in tasks:
                if (fingerprint := environment.fingerprint(task)) not in known:
                    known[fingerprint] = audit(task)
                bar.advance()
                yield task, known[fingerprint]
        finally:
            if len(known) > before:
                write_record(path, Findings(by_task=known), indent=None)


def choose_tasks(run: Run, environment: Environment[Any], tasks: Sequence[Task]) -> list[Task]:
    """The first valid tasks in a seeded order, so that a larger sample contains a smaller one."""
    setting = run.setting
    tasks = sorted(tasks, key=lambda task: digest(setting.seed, task.id))
    wanted = min(setting.n_tasks or len(tasks), len(tasks))
    excluded: list[tuple[Task, Finding]] = []

    def is_valid(task: Task, findings: list[Finding]) -> bool:
        reasons = [(task, finding) for finding in findings if finding.excludes]
        excluded.extend(reasons)
        return not reasons

    with closing(audit_tasks(run, environment, tasks, wanted)) as audited:
        chosen = list(islice((task for task, found in audited if is_valid(task, found)), wanted))
    if not chosen:
        task, finding = excluded[0]
        raise InputError(
            f"{setting.tasks}: the audit excludes all {len(tasks)} tasks. "
            f"Task {task.id}, for one: {finding.detail}"
        )
    return chosen
