"""The Bash environment and its episodes."""

import time
from collections.abc import Sequence

from agent_confidence.digest import digest
from agent_confidence.envs.base import Environment, Finding, Observation
from agent_confidence.envs.bash.audit import audit
from agent_confidence.envs.bash.reward import reward
from agent_confidence.envs.bash.shell import Shell
from agent_confidence.envs.bash.tasks import (
    FILE_SYSTEMS,
    BashTask,
    InterCodeTask,
    intercode_tasks,
    intercode_tree,
    intercode_tree_digest,
)
from agent_confidence.envs.sandbox import Entry, Sandbox, open_sandbox
from agent_confidence.envs.task_files import read_tasks
from agent_confidence.errors import HarnessFault, InputError


class BashSession:
    def __init__(self, sandbox: Sandbox, tree: Sequence[Entry], gold: str) -> None:
        self._sandbox, self._tree, self._gold = sandbox, tree, gold
        self._made = time.time()
        self._shell = Shell(sandbox, tree, self._made)

    def step(self, action: str) -> Observation:
        result = self._shell.run(action)
        # The notice goes first, where shortening the observation can't lose it.
        text = "\n".join(filter(None, (result.notice, result.text)))
        if not text and result.status and result.status > 128:
            text = f"The command ended with status {result.status} (signal {result.status - 128})."
        return Observation(text, error=bool(result.status or result.stopped))

    def score(self, submitted: str | None = None) -> float:
        agent = self._shell.outcome()
        # The same dates as the agent's files, or `ls -l` and `tar` would differ in a long episode.
        with Shell(self._sandbox, self._tree, self._made) as shell:
            gold = shell.run_gold(self._gold)
            if not gold.finished:
                raise HarnessFault(f"the gold did not finish. {shell.last.notice}")
        return reward(agent, gold)

    def close(self) -> None:
        self._shell.close()


class BashEnvironment(Environment[BashTask]):
    name = "bash"
    paper_task_count = 200

    _sandbox: Sandbox | None = None
    _trees: dict[int, list[Entry]]

    def tasks(self) -> list[BashTask]:
        if self.params.tasks == "starter":
            raise InputError("the starter tasks are for Python: use `intercode` or a task file")
        if self.params.tasks == "intercode":
            return intercode_tasks()
        return read_tasks(self.params.tasks, BashTask)

    def statement(self, task: BashTask) -> str:
        return task.query

    def fingerprint(self, task: BashTask) -> str:
        if isinstance(task, InterCodeTask):
            return digest(super().fingerprint(task), intercode_tree_digest(task.file_system))
        return super().fingerprint(task)

    def start(self, task: BashTask) -> BashSession:
        return BashSession(self._opened(), self._tree(task), task.gold)

    def audit(self, task: BashTask) -> list[Finding]:
        """InterCode's tasks are kept, as in the paper, unless they can't be scored at all."""
        sandbox, own = self._opened(), not isinstance(task, InterCodeTask)
        return audit(task.gold, self._tree(task), sandbox, may_exclude=own)

    def open(self) -> None:
        self._sandbox = sandbox = open_sandbox(self.params.sandbox, self.params.limits)
        numbers = FILE_SYSTEMS if self.params.tasks == "intercode" else ()
        try:
            self._trees = {number: intercode_tree(number, sandbox) for number in numbers}
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            sandbox.close()

    def _opened(self) -> Sandbox:
        if self._sandbox is None:
            raise RuntimeError("open the environment first: `with environment:`")
        return self._sandbox

    def _tree(self, task: BashTask) -> list[Entry]:
        return self._trees[task.file_system] if isinstance(task, InterCodeTask) else task.files
