"""InterCode's Bash environment: shell commands on a file tree. See docs/bash.md."""

from agent_confidence.envs.bash.environment import BashEnvironment
from agent_confidence.envs.bash.tasks import BashTask

__all__ = ["BashEnvironment", "BashTask"]
