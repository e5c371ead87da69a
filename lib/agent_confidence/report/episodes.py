"""Episodes as a person reads them."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from agent_confidence.episode import Boundary, Episode
from agent_confidence.report.layout import one_line

if TYPE_CHECKING:
    from agent_confidence.models.chat import Chat


def overview(episodes: Iterable[Episode]) -> pd.DataFrame:
    """A row for each episode."""
    rows = [
        {
            "episode": episode.id,
            "success": None if episode.reward is None else episode.success,
            "reward": episode.reward,
            "turns": len(episode.turns),
            "errors": sum(turn.error for turn in episode.turns),
            "retries": _retries(episode),
            "tokens": sum(len(turn.logprobs) for turn in episode.turns),
            "ending": episode.ending,
        }
        for episode in episodes
    ]
    columns = ["episode", "success", "reward", "turns", "errors", "retries", "tokens", "ending"]
    return pd.DataFrame(rows, columns=columns).set_index("episode")


def _retries(episode: Episode) -> int:
    """How often an error was answered with a different action."""
    return sum(
        before.error and after.action not in (None, before.action) and not after.submits
        for before, after in zip(episode.turns, episode.turns[1:], strict=False)
    )


def turn_distribution(table: pd.DataFrame) -> pd.DataFrame:
    """From an overview: episodes by their number of turns and their ending."""
    return pd.crosstab(table["turns"], table["ending"], margins=True, margins_name="all")


def most_instructive(table: pd.DataFrame) -> list[str]:
    """From an overview: the episodes' ids, those that tried again and succeeded first."""
    ranks = table.assign(retried=table["retries"] > 0, tokens=-table["tokens"])
    ranks = ranks[ranks["turns"] > 0]
    return list(ranks.sort_values(["retried", "reward", "tokens"], ascending=False).index)


def transcript(episode: Episode) -> str:
    """Turn by turn, as plain text."""
    parts = [_section(f"Task {episode.task}", episode.statement)]
    for number, turn in enumerate(episode.turns, start=1):
        probability = np.exp(turn.logprobs).mean()
        title = f"Turn {number}: {len(turn.logprobs)} tokens, mean probability {probability:.2f}"
        parts.append(_section(title, turn.reply))
        if turn.observation is not None:
            parts.append(_section("Error" if turn.error else "Observation", turn.observation))
    return "\n".join([*parts, f"Ending: {episode.ending}. Reward: {episode.reward}."])


def _section(title: str, text: str) -> str:
    body = "\n".join(one_line(line.expandtabs(4)) for line in text.split("\n"))
    return f"{one_line(title)}\n{textwrap.indent(body, '  | ', lambda _: True)}"


def boundary_tokens(episode: Episode, chat: "Chat") -> pd.DataFrame:
    """For each turn, the token at each boundary, in brackets, after the two before it."""

    def around(position: int) -> str:
        before = chat.decode(episode.token_ids[position - 2 : position], control=True)
        return repr(f"{before}[{chat.decode([episode.token_ids[position]], control=True)}]")

    return pd.DataFrame(
        [
            ["" if at is None else around(at) for at in t.boundaries.positions()]
            for t in episode.turns
        ],
        index=pd.RangeIndex(1, len(episode.turns) + 1, name="turn"),
        columns=[boundary.name.lower() for boundary in Boundary],
    )
