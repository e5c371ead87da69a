"""Pure functions from an episode and its states to named numbers, one file a method."""

from agent_confidence.features import arp, htc, logprob, ltd
from agent_confidence.features.method import Features, Method
from agent_confidence.features.table import feature_table, feature_tables

__all__ = ["METHODS", "Features", "Method", "feature_table", "feature_tables"]

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        logprob.METHOD,
        htc.METHOD,
        ltd.METHOD,
        arp.METHOD,
    )
}
"""Every method by its name, in the order of the tables."""
