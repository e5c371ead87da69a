"""The reader: transcripts in, episodes and their states out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from agent_confidence.envs.data import cache_folder
from agent_confidence.episode import Episode, States
from agent_confidence.errors import InputError
from agent_confidence.models.hub import model_revision, stored_layers
from agent_confidence.reading.disk_cache import DiskCache
from agent_confidence.reading.layout import LaidOut, Layout
from agent_confidence.reading.measures import Measures
from agent_confidence.reading.params import ReaderParams
from agent_confidence.transcript import Transcript

if TYPE_CHECKING:
    from agent_confidence.reading.feeding import Feeder


@dataclass(frozen=True)
class Reading:
    episode: Episode
    """Its log-probabilities are the reader's, not those of the agent that made the run."""
    states: States
    cut: bool
    """Whether a message was shortened, or a turn was read without some of those before it."""


class Reader:
    """Loads the model's weights only when it meets a run that `cache` doesn't hold."""

    def __init__(self, params: ReaderParams, cache: Path | None = None) -> None:
        from transformers import AutoConfig

        from agent_confidence.models.chat import Chat
        from agent_confidence.models.decoder import context_limit
        from agent_confidence.models.loading import check_runnable, dtype_name

        revision = _resolved_revision(params)
        self.params = params.model_copy(update={"revision": revision})
        setting = self.params.as_setting()
        check_runnable(setting)
        config = AutoConfig.from_pretrained(params.model, revision=revision)
        self.layers = stored_layers(params.layers, config.num_hidden_layers)
        context = min(params.max_context, context_limit(config))
        chat = Chat.load(setting, fixed_date=True)  # Or a run may have other tokens tomorrow.
        self._layout = Layout(chat, context, params.max_message_tokens)
        self._dtype = dtype_name(setting)
        root = Path(cache) if cache else cache_folder() / "readings"
        self._cache = DiskCache(root, revision, self._dtype, self.layers)

    def read(self, transcripts: Sequence[Transcript]) -> Iterator[Reading]:
        """A reading of each, in the order given.

        They are computed in the order of their text, so that runs which begin alike follow one
        another. Those computed ahead of their turn wait on disk.
        """
        unread = set(range(len(transcripts)))
        by_text = iter(sorted(unread, key=lambda index: _text_order(transcripts[index])))
        with tqdm(total=len(transcripts), desc="reading", unit="run") as bar:
            for index, transcript in enumerate(transcripts):
                run = self._layout.lay_out(transcript)
                measures = self._cache.get(run)
                if measures is None:
                    while index in unread and (earlier := next(by_text)) != index:
                        if earlier in unread:
                            self._measure(self._layout.lay_out(transcripts[earlier]))
                            unread.remove(earlier)
                            bar.update()
                    measures = self._measure(run)
                if index in unread:
                    unread.remove(index)
                    bar.update()
                reward = None if transcript.success is None else float(transcript.success)
                episode = measures.filled_into(run.episode).model_copy(update={"reward": reward})
                yield Reading(episode, measures.states(self.layers), run.cut)

    def _measure(self, run: LaidOut) -> Measures:
        if measures := self._cache.get(run):
            return measures
        measures = Measures.join([self._feeder.measure(window) for window in run.windows])
        if not (np.isfinite(measures.logprobs).all() and np.isfinite(measures.action_means).all()):
            raise InputError(
                f"{self.params.model} in {self._dtype} gives numbers that are not finite on run "
                f"{run.episode.id!r}: try the dtype bfloat16 or float32"
            )
        self._cache.put(run, measures)
        return measures

    @cached_property
    def _feeder(self) -> "Feeder":
        from agent_confidence.models.decoder import Decoder
        from agent_confidence.reading.feeding import Feeder

        return Feeder(Decoder.load(self.params.as_setting()))


def _resolved_revision(params: ReaderParams) -> str:
    revision = model_revision(params.as_setting())
    if params.revision not in (None, revision) and Path(params.model, "config.json").is_file():
        raise InputError(
            f"the files in {params.model} have the hash {revision}, not {params.revision}: "
            "this is not the model that was asked for. A probe fitted with other files must be "
            "fitted again."
        )
    return revision


def _text_order(transcript: Transcript) -> list[tuple[str, ...]]:
    return [
        (m.role, m.name or "", m.content, *(s for c in m.tool_calls for s in (c.name, c.arguments)))
        for m in transcript.messages
    ]
