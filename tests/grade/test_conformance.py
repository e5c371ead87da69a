"""Our labels against those of InterCode's published runs."""

import json

import pytest

from agent_confidence.grade import grade
from agent_confidence.params import EnvParams


@pytest.mark.parametrize("env", ["sql", "python", "bash"])
def test_at_least_99_percent_of_the_published_labels(shared, intercode, env):
    path = shared / "conformance" / f"{env}.jsonl"
    cases = [json.loads(line) for line in path.read_bytes().splitlines()]
    misses = [
        outcome
        for case, outcome in zip(cases, grade(EnvParams(env=env), path), strict=True)
        if (outcome["task"], outcome["success"]) != (case["task"], case["success"])
    ]
    print(f"{env}: {len(misses)} of {len(cases)} differ: {misses}")
    assert cases and len(misses) <= 0.01 * len(cases)
