"""A confidence after each action, before it runs, in one's own generation loop."""

from agent_confidence.monitor.monitor import Monitor
from agent_confidence.probing.saved import SavedProbe

__all__ = ["Monitor", "SavedProbe"]
