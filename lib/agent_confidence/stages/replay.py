"""Stage 2: every episode gets its states, and they are checked against its rollout.

Episodes without states are replayed. Of those whose states were captured live, a seeded sample
is replayed as a check, and all of them if any in the sample disagrees.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from agent_confidence.digest import digest
from agent_confidence.episode import Episode, Record, States
from agent_confidence.errors import InputError
from agent_confidence.models.agreement import (
    all_finite,
    logprob_gaps,
    state_gap,
    tolerance_for,
)
from agent_confidence.models.hub import model_config, model_revision, stored_layers
from agent_confidence.models.prefixes import common_prefix
from agent_confidence.stages.progress import progress
from agent_confidence.stages.run import REPLAY, Run
from agent_confidence.store.files import read_record, write_record

# What needs torch is imported where it is used, so that checking for finished work is quick.
if TYPE_CHECKING:
    from agent_confidence.models.decoder import Decoder


class Check(Record):
    episode: str
    states: str
    """Where the stored states come from: `live` or `replay`."""
    logprob_gap: float | None = None
    """The largest difference between rollout and replay, in nats; None if it wasn't replayed."""
    state_gap: float | None = None
    """The largest distance between a live state and its replay, relative to its length."""
    problem: str | None = None


class Checks(Record):
    """`replay.json`"""

    checks: list[Check]


def recover_states(run: Run) -> list[Check]:
    """Store the states that are missing, and give each episode's check."""
    path = run.folder / "replay.json"
    if not is_complete(run):
        run.begin(REPLAY)
        write_record(path, Checks(checks=_Replayer(run).check_all()))
        run.finish(REPLAY, [path])
    return read_checks(run)


def read_checks(run: Run) -> list[Check]:
    return read_record(run.folder / "replay.json", Checks).checks


def summarise(checks: Sequence[Check]) -> pd.DataFrame:
    table = pd.DataFrame([check.model_dump() for check in checks], columns=list(Check.model_fields))
    return table.groupby("states").agg(
        episodes=("episode", "count"),
        replayed=("logprob_gap", "count"),
        logprob_gap=("logprob_gap", "max"),
        state_gap=("state_gap", "max"),
        unfaithful=("problem", "count"),
    )


def sound_examples(run: Run, count: int = 60) -> list[tuple[Episode, States]]:
    """The first episodes whose states can be trusted, with those states."""
    ids = [check.episode for check in read_checks(run) if not check.problem]
    return list(run.with_states(ids[:count]))


def is_complete(run: Run) -> bool:
    return run.is_done(REPLAY) and has_states(run)


def has_states(run: Run) -> bool:
    """A published folder has none."""
    store = run.store()
    return all(store.states_path(e.key).exists() for e in run.index().entries if e.turns)


def require_states(run: Run, stage: str) -> None:
    """Refuse to replace what a stage stored, where it could not be made again."""
    run.require_earlier(stage)
    if not has_states(run):
        raise InputError(
            f"{run.folder}: {stage} was run with other parameters, and running it again needs the "
            "hidden states, which are not here. Run 01_rollouts and 02_replay first."
        )


class _Replayer:
    def __init__(self, run: Run) -> None:
        from agent_confidence.models.loading import dtype_name

        self.run, self.store, setting, record = run, run.store(), run.setting, run.record()
        if model_revision(setting) != record.model_revision:
            raise InputError(
                f"{setting.model} is no longer at {record.model_revision}, which made the "
                "episodes. Set `revision` to that, or run 01_rollouts again."
            )
        self.setting = setting = setting.model_copy(update={"revision": record.model_revision})
        self.layers = stored_layers(setting.layers, model_config(setting)["num_hidden_layers"])
        self.tolerance = tolerance_for(record.dtype, dtype_name(setting))

    def check_all(self) -> list[Check]:
        ids = [entry.episode for entry in self.run.index().entries if entry.turns]
        checks = {episode.id: self._stored(episode) for episode in self.run.episodes(ids)}
        missing = [id for id, check in checks.items() if check is None]
        live = [id for id, check in checks.items() if check and check.states == "live"]
        live.sort(key=lambda id: digest("verify", id))
        count = self.run.setting.verify_episodes
        sample = list(self._replay(live[:count], verify=True))
        if any(check.problem for check in sample):
            sample += self._replay(live[count:], verify=True)
        checks |= {check.episode: check for check in [*sample, *self._replay(missing)]}
        return [check for check in checks.values() if check]

    def _stored(self, episode: Episode) -> Check | None:
        header = self.store.states_header(episode)
        if header is None or header.layers != self.layers:
            return None
        gaps = header.replay_gaps
        return Check(
            episode=episode.id,
            states="live" if gaps is None else "replay",
            logprob_gap=gaps and gaps[1],
            problem=self.tolerance.problem(all_finite(episode, self.store.states(episode)), gaps),
        )

    def _replay(self, ids: Sequence[str], verify: bool = False) -> Iterator[Check]:
        from agent_confidence.models.replay import replay

        if not ids:
            return
        openings = (e.token_ids[: e.turns[0].start - 1] for e in self.run.episodes(ids))
        prefix = common_prefix(openings)
        with progress(self.run.folder, "episodes replayed", len(ids)) as bar:
            for replayed in replay(self._decoder, self.run.episodes(ids), prefix):
                episode, states = replayed.episode, replayed.states
                gaps, distance = logprob_gaps(episode, replayed.logprobs), None
                if verify:
                    distance = state_gap(episode, self.store.states(episode), states)
                else:
                    self.store.write_states(episode, states, gaps)
                bar.advance()
                yield Check(
                    episode=episode.id,
                    states="live" if verify else "replay",
                    logprob_gap=gaps[1],
                    state_gap=distance,
                    problem=self.tolerance.problem(all_finite(episode, states), gaps, distance),
                )

    @cached_property
    def _decoder(self) -> "Decoder":
        from agent_confidence.models.decoder import Decoder

        return Decoder.load(self.setting)
