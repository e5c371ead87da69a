"""Questions about a database, answered by queries on a private MySQL server."""

from agent_confidence.envs.sql.environment import SqlEnvironment
from agent_confidence.envs.sql.tasks import SqlTask

__all__ = ["SqlEnvironment", "SqlTask"]
