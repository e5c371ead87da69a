"""One self-contained HTML page of episodes, to sort and filter by confidence and outcome."""

from agent_confidence.report.viewer.page import Page, ShownEpisode, ShownTurn

__all__ = ["Page", "ShownEpisode", "ShownTurn"]
