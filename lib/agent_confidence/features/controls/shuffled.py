"""ARP, fitted to shuffled labels: what the protocol gives when there is nothing to learn."""

from dataclasses import replace

from agent_confidence.features import arp

METHOD = replace(
    arp.METHOD,
    name="shuffled",
    label="ARP, shuffled labels",
    probe="shuffled",
    control=True,
    shipped=False,
    live=False,
)
