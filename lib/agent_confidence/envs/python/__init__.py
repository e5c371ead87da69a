"""Python tasks in a REPL. docs/python.md describes the reward and the task format."""

from agent_confidence.envs.python.environment import PythonEnvironment
from agent_confidence.envs.python.task import PythonTask

__all__ = ["PythonEnvironment", "PythonTask"]
