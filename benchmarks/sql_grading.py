"""Grading the published SQL episodes, each in isolation, against one connection for them all.

The baseline works as InterCode's harness does: one episode at a time, with no isolation.
Both times include starting the server and loading the dump.
"""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

from agent_confidence.envs.sql import SqlEnvironment
from agent_confidence.envs.sql.reward import reward
from agent_confidence.errors import SetupError
from agent_confidence.grade import grade
from agent_confidence.params import EnvParams
from harness import report, timed

PARAMS = EnvParams(env="sql")


def on_one_connection(cases: list[dict]) -> list[bool]:
    labels = []
    with SqlEnvironment(PARAMS) as environment:
        tasks = {task.id: task for task in environment.tasks()}
        with closing(environment.start(tasks["0"])) as session:
            run = session._client.run
            for case in cases:
                task = tasks[case["task"]]
                run(f"USE {task.db}")
                answer = [run(action).rows for action in case["actions"]][-1]
                gold = run(task.gold).rows
                labels.append(None not in (answer, gold) and reward(answer, gold) == 1)
    return labels


def main() -> None:
    shared = os.environ.get("AGENT_CONFIDENCE_SHARED")
    if not shared:
        print("sql_grading is skipped: AGENT_CONFIDENCE_SHARED is not set", file=sys.stderr)
        return
    os.environ.setdefault("AGENT_CONFIDENCE_DATA", str(Path(shared, "intercode")))
    path = Path(shared, "conformance", "sql.jsonl")
    try:
        cases = [json.loads(line) for line in path.read_bytes().splitlines()]
        seconds, labels = timed(lambda: [outcome["success"] for outcome in grade(PARAMS, path)])
    except (SetupError, FileNotFoundError) as error:
        print(f"sql_grading is skipped: {error}", file=sys.stderr)
        return
    baseline_seconds, baseline_labels = timed(lambda: on_one_connection(cases))
    published = [case["success"] for case in cases]
    report(
        "sql_grading",
        seconds,
        baseline_seconds,
        baseline="one connection for all episodes, with no isolation",
        episodes=len(cases),
        as_published=sum(a == b for a, b in zip(labels, published, strict=True)),
        as_baseline=sum(a == b for a, b in zip(labels, baseline_labels, strict=True)),
    )


if __name__ == "__main__":
    main()
