"""From a transcript to tokens, and to the windows in which they are read.

Whatever is decided about a turn is decided from that turn and those before it.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from agent_confidence.digest import digest
from agent_confidence.episode import Boundaries, Episode, Turn
from agent_confidence.errors import InputError
from agent_confidence.models.prefixes import matching_length
from agent_confidence.reading.dialogue import BREAK, Exchange, as_dialogue, paragraphs
from agent_confidence.reading.params import SHORTEST_CAP
from agent_confidence.transcript import Transcript

if TYPE_CHECKING:
    from agent_confidence.models.chat import Chat

LAYOUT_VERSION = 1
"""Of how transcripts become tokens. States read under different versions don't compare."""

OMISSION = "[...]"


@dataclass(frozen=True)
class LaidOut:
    episode: Episode
    """The whole conversation, with no label, and NaN for each log-probability."""
    windows: list[Episode]
    """What is fed. Each turn is in one of them; a window's tokens may repeat earlier turns."""
    cut: bool


@dataclass(frozen=True)
class _Step:
    """An exchange's tokens. The reasoning is followed by a break, and the action by the end."""

    exchange: Exchange
    prompt: list[int]
    reply: list[int]
    reasoning_length: int
    action_length: int
    cut: bool

    def __len__(self) -> int:
        return len(self.prompt) + len(self.reply)

    def append_to(self, token_ids: list[int]) -> Turn:
        start = len(token_ids) + len(self.prompt)
        token_ids += self.prompt + self.reply
        last_fed = len(token_ids) - 2
        return Turn(
            start=start,
            logprobs=[math.nan] * len(self.reply),
            top_ids=[],
            top_logprobs=[],
            boundaries=Boundaries(
                observation=start - 1,
                reasoning=start + self.reasoning_length - 1 if self.reasoning_length else None,
                commitment=last_fed + 1 - self.action_length if self.action_length else None,
                action=last_fed,
            ),
            finish="eos",
            reply=self.exchange.reply,
            action=self.exchange.action or None,
            observation=self.exchange.observation,
            error=self.exchange.error,
        )


class Layout:
    def __init__(self, chat: "Chat", context: int, max_message_tokens: int) -> None:
        self._chat, self._context = chat, context
        self._break = chat.encode(BREAK)
        self._omission = chat.encode(f"\n{OMISSION}\n")
        self._omitted_turns = [*chat.encode(OMISSION), chat.end_of_turn]
        # So that the system prompt, the task, one prompt and one reply always fit together.
        self._cap = min(max_message_tokens, (context - len(self._omitted_turns)) // 4)
        if self._cap < SHORTEST_CAP:
            name = chat.tokenizer.name_or_path
            raise InputError(f"{name}: a context of {context} tokens is too short to read in")

    def lay_out(self, transcript: Transcript) -> LaidOut:
        dialogue = as_dialogue(transcript)
        first, *later = dialogue.exchanges
        steps = [self._step(first, self._opening(dialogue.system, first.prompt))]
        for exchange in later:
            prompt = self._chat.continuation(self._chat.end_of_turn, exchange.prompt)
            steps.append(self._step(exchange, [prompt]))
        statement = next((m.content for m in transcript.messages if m.role == "user"), "")
        blank = Episode(
            id=transcript.id,
            task=transcript.task,
            group=transcript.group,
            task_digest=digest(transcript.task, statement),
            statement=statement,
            token_ids=[],
            turns=[],
            ending="submit",
            reward=None,
        )

        def episode(before: list[int], read: list[_Step]) -> Episode:
            token_ids = list(before)
            turns = [step.append_to(token_ids) for step in read]
            return blank.model_copy(update={"token_ids": token_ids, "turns": turns})

        starts = self._window_starts(steps)
        windows = [
            episode(starts[start], steps[start:stop])
            for start, stop in pairwise([*starts, len(steps)])
        ]
        cut = len(windows) > 1 or any(step.cut for step in steps)
        return LaidOut(episode([], steps), windows, cut)

    def _opening(self, system: str, task: str) -> list[list[int]]:
        """The first prompt in two parts, each with its own cap: up to the task, and from it on."""
        token_ids = self._first_prompt(system, task)
        split = matching_length(token_ids, self._first_prompt(system, ""))
        return [token_ids[:split], token_ids[split:]]

    def _first_prompt(self, system: str, task: str) -> list[int]:
        if system:
            # Some templates refuse a system message, and some drop it.
            with suppress(InputError):
                return self._chat.opening(
                    [{"role": "system", "content": system}, {"role": "user", "content": task}]
                )
        return self._chat.opening([{"role": "user", "content": paragraphs(system, task)}])

    def _step(self, exchange: Exchange, prompt_parts: list[list[int]]) -> _Step:
        prompt = [token for part in prompt_parts for token in self._shortened(part, self._cap)]
        whole_reasoning = self._chat.encode(exchange.reasoning)
        whole_action = self._chat.encode(exchange.action)
        between = self._break if whole_reasoning else []
        room = self._cap - len(between) - 1
        action = self._shortened(whole_action, max(room // 2, room - len(whole_reasoning)))
        reasoning = self._shortened(whole_reasoning, room - len(action))
        cut = (reasoning, action) != (whole_reasoning, whole_action)
        cut |= len(prompt) < sum(map(len, prompt_parts))
        reply = [*reasoning, *between, *action, self._chat.end_of_turn]
        return _Step(exchange, prompt, reply, len(reasoning), len(action), cut)

    def _shortened(self, token_ids: list[int], cap: int) -> list[int]:
        if len(token_ids) <= cap:
            return token_ids
        kept = cap - len(self._omission)
        head, tail = kept // 2, kept - kept // 2
        return token_ids[:head] + self._omission + token_ids[-tail:]

    def _window_starts(self, steps: list[_Step]) -> dict[int, list[int]]:
        """For each turn that starts a window: the tokens that come before it there."""
        opening = steps[0].prompt + self._omitted_turns
        starts: dict[int, list[int]] = {0: []}
        length = 0
        for index, step in enumerate(steps):
            if length + len(step) > self._context:
                # Half stays free, or every later turn would need a window of its own.
                room = (self._context - len(opening)) // 2 - len(step)
                recent: list[int] = []
                for earlier in (steps[i] for i in range(index - 1, 0, -1)):
                    if len(recent) + len(earlier) > room:
                        break
                    recent = earlier.prompt + earlier.reply + recent
                starts[index] = opening + recent
                length = len(starts[index])
            length += len(step)
        return starts
