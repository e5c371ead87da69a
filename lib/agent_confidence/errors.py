"""The errors that the library raises on purpose. Their messages are written for the user."""


class AgentConfidenceError(Exception):
    """Shown without a traceback by the command line."""


class InputError(AgentConfidenceError, ValueError):
    """A file or value from the user is wrong. The message names the file, place and cause."""


class SetupError(AgentConfidenceError):
    """Something needed is missing from the machine. The message says how to get it."""


class HarnessFault(AgentConfidenceError):
    """A sandbox or server of ours failed. It is never recorded as the agent's failure."""
