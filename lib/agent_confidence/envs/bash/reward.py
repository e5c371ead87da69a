"""InterCode's three-part Bash reward (Yang et al., 2023)."""

import math
from dataclasses import dataclass
from typing import Literal

from sklearn.feature_extraction.text import TfidfVectorizer

Change = tuple[str, Literal["added", "deleted", "modified"]]
WEIGHT = 0.33


@dataclass(frozen=True)
class Outcome:
    """What an agent or a gold did."""

    changes: dict[Change, str | None]
    """Each change, with what the path is afterwards."""
    output: str
    """Of the last command."""
    finished: bool = True
    """False where a limit stopped that command, so that its output is no answer."""


def changes_between(before: dict[str, str], after: dict[str, str]) -> dict[Change, str | None]:
    changes: dict[Change, str | None] = {(path, "deleted"): None for path in before.keys() - after}
    for path, state in after.items():
        if state != before.get(path):
            changes[path, "modified" if path in before else "added"] = state
    return changes


def similarity(first: str, second: str) -> float:
    """The TF-IDF cosine; plain equality where neither text has a word."""
    if first == second:
        return 1.0
    try:
        vectors = TfidfVectorizer().fit_transform([first, second])
    except ValueError:  # An empty vocabulary.
        return 0.0
    return float(vectors[0].multiply(vectors[1]).sum())


def reward(agent: Outcome, gold: Outcome) -> float:
    one_sided = len(agent.changes.keys() ^ gold.changes.keys())
    common = agent.changes.keys() & gold.changes.keys()
    same = sum(agent.changes[change] == gold.changes[change] for change in common)
    terms = (
        1 - math.erf(one_sided),
        same / len(common) if common else 1,
        similarity(agent.output, gold.output) if agent.finished and gold.finished else 0,
    )
    return round(0.01 + sum(round(WEIGHT * term, 2) for term in terms), 2)
