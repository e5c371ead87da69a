"""SQL task files for tests."""

import json
from pathlib import Path

from agent_confidence.envs import make_environment
from agent_confidence.params import EnvParams

EXAMPLE = Path(__file__).parents[1] / "examples" / "tasks" / "sql.yaml"


def sql_environment(tasks=EXAMPLE, **params):
    return make_environment(EnvParams(env="sql", tasks=str(tasks), **params))


def write_tasks(folder, dump, *tasks):
    """A task file beside its dump. Each task gives what it has of its own."""
    (folder / "dump.sql").write_bytes(dump if isinstance(dump, bytes) else dump.encode())
    common = {"query": "?", "gold": "SELECT 1", "db": "shop", "dump": "dump.sql"}
    path = folder / "tasks.json"
    path.write_text(json.dumps([common | task for task in tasks or [{}]]))
    return path
