import json

import pytest


@pytest.fixture
def save(tmp_path):
    """Writes a value as JSON, or a list as JSON Lines, and gives the path."""

    def save(value, name="log.json"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = map(json.dumps, value) if name.endswith(".jsonl") else [json.dumps(value, indent=1)]
        path.write_text("\n".join(lines) + "\n")
        return path

    return save
