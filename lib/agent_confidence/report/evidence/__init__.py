"""What a sceptical reader asks for: stricter splits, controls, intervals, and what it all buys."""

from agent_confidence.report.evidence.setting import Evidence
from agent_confidence.report.evidence.write import write_evidence

__all__ = ["Evidence", "write_evidence"]
