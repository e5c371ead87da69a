"""Stage 1: the agent attempts the tasks.

Episodes are filed under a hash of all that shapes them. After a change to any of it, new ones
are made in a new folder; the old stay, and are used again if the change is undone.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from filelock import FileLock

from agent_confidence.digest import digest
from agent_confidence.envs import make_environment
from agent_confidence.envs.base import Environment, Task
from agent_confidence.episode import Episode, Record
from agent_confidence.errors import HarnessFault, InputError
from agent_confidence.models import open_engine
from agent_confidence.models.hub import checkpoint_dtype, model_revision
from agent_confidence.params import Setting
from agent_confidence.rollout.prompt import load_prompt
from agent_confidence.stages.archive import EPISODES_A_SHARD, Archive
from agent_confidence.stages.progress import notify, progress
from agent_confidence.stages.run import ROLLOUTS, Entry, Index, Run, SettingRecord, libraries
from agent_confidence.stages.task_audit import choose_tasks
from agent_confidence.store.files import read_record, write_record
from agent_confidence.store.rollouts import RolloutStore, episode_key

# These choose among episodes, or name a file whose content counts in their place.
_NOT_IN_AN_EPISODE = {"n_tasks", "samples", "tasks", "prompt", "archive"}


class Conditions(Record):
    """`conditions.json`: what the episodes in a folder were made under."""

    values: dict[str, Any]
    libraries: dict[str, str]


def collect(run: Run, shard: str | None = None) -> Iterator[Episode]:
    """Make the episodes that are missing. Then all can be read, one at a time, from the result.

    A shard such as "2/4" makes and gives only that part. The stage is finished by a later call
    without one.
    """
    part, parts = _parse_shard(shard)
    if is_complete(run):
        return run.episodes([entry.episode for entry in run.index().entries[part - 1 :: parts]])
    run.begin(ROLLOUTS)
    run.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(run.folder / f".rollouts-{part}-of-{parts}.lock"):
        environment = make_environment(run.setting)
        sources = _sources(run.setting, environment)
        store = _open_store(run)
        with environment:
            attempts = {
                episode_key(environment.fingerprint(task), sample): (task, sample)
                for task in choose_tasks(run, environment)
                for sample in range(run.setting.samples)
            }
            keys = list(attempts)[part - 1 :: parts]
            archive = Archive(run, environment, {key: attempts[key][0] for key in keys})
            archive.restore(part)
            missing = [key for key in keys if not store.has(key) or store.episode(key).fault]
            if missing:
                pending = [attempts[key] for key in missing]
                with closing(_generate(run, environment, pending, len(keys), part)) as stored:
                    for count, _ in enumerate(stored, start=1):
                        if count % EPISODES_A_SHARD == 0:
                            archive.update()
            archive.update()
        entries = [_entry(store, key) for key in keys]
        if entries and all(entry.ending == "harness_fault" for entry in entries):
            raise HarnessFault(f"every episode ended in: {store.episode(keys[0]).fault}")
        if shard is None:
            write_record(run.folder / "episodes.json", Index(sources=sources, entries=entries))
            run.finish(ROLLOUTS, [run.folder / "episodes.json"])
    return map(store.episode, keys)


def is_complete(run: Run) -> bool:
    """Whether every episode is there, none lost to a fault, for today's model, prompt and tasks."""
    if not run.is_done(ROLLOUTS):
        return False
    index, store = run.index(), run.store()
    return all(
        entry.ending != "harness_fault" and store.has(entry.key) for entry in index.entries
    ) and index.sources == _sources(run.setting, make_environment(run.setting))


def _generate(
    run: Run, environment: Environment[Any], missing: list[tuple[Task, int]], total: int, part: int
) -> Generator[Episode, None, None]:
    # Imported here, so that checking for finished work doesn't wait for transformers.
    from agent_confidence.models.chat import Chat
    from agent_confidence.rollout.agent import Agent
    from agent_confidence.rollout.batch import roll_out

    setting, store = run.setting, run.store()
    chat = Chat.load(setting)
    counted: Counter[str] = Counter()
    share = 1 / (setting.max_turns + 1)
    with (
        closing(open_engine(setting, chat)) as engine,
        progress(run.folder, "episodes", total, total - len(missing), part) as bar,
    ):

        def on_turn(episode_id: str) -> None:
            counted[episode_id] += 1
            bar.advance(0, share)

        agent = Agent(setting, load_prompt(setting), chat, engine, environment)
        with closing(roll_out(agent, missing, on_turn)) as outcomes:
            for episode, states in outcomes:
                store.add(episode, states)
                bar.advance(1, -share * counted.pop(episode.id, 0))
                yield episode


def _sources(setting: Setting, environment: Environment[Any]) -> str:
    tasks = [environment.fingerprint(task) for task in environment.tasks()]
    return digest(model_revision(setting), load_prompt(setting).model_dump(), tasks)


def _open_store(run: Run) -> RolloutStore:
    setting = run.setting
    revision, dtype = model_revision(setting), _generation_dtype(setting)
    values = {k: v for k, v in run.parameters(ROLLOUTS).items() if k not in _NOT_IN_AN_EPISODE}
    values |= {"revision": revision, "dtype": dtype, "prompt": load_prompt(setting).model_dump()}
    if setting.temperature == 0:
        values.pop("seed", None)
    store = RolloutStore(run.folder / "rollouts" / digest(values))
    if not (path := store.folder / "conditions.json").exists():
        _say_what_changed(run, values)
        write_record(path, Conditions(values=values, libraries=libraries()))
    record = SettingRecord(
        parameters=setting.model_dump(mode="json"),
        model_revision=revision,
        dtype=dtype,
        rollouts=store.folder.name,
        libraries=libraries(),
    )
    write_record(run.folder / "setting.json", record)
    return store


def _say_what_changed(run: Run, values: dict[str, Any]) -> None:
    if not (run.folder / "setting.json").exists():
        return
    earlier = run.store().folder
    if (earlier / "episodes").exists():
        before = read_record(earlier / "conditions.json", Conditions).values
        changed = sorted(k for k in before.keys() | values.keys() if before.get(k) != values.get(k))
        notify(
            run.folder,
            f"{', '.join(changed)} changed, so the episodes are made anew. "
            f"The earlier ones stay in {earlier}.",
        )


def _generation_dtype(setting: Setting) -> str:
    if setting.engine != "local":
        return checkpoint_dtype(setting) if setting.dtype == "auto" else setting.dtype
    from agent_confidence.models.loading import dtype_name

    return dtype_name(setting)


def _entry(store: RolloutStore, key: str) -> Entry:
    episode = store.episode(key)
    return Entry(
        episode=episode.id,
        task=episode.task,
        key=key,
        content=digest(episode.token_ids, episode.reward),
        turns=len(episode.turns),
        ending=episode.ending,
        reward=episode.reward,
    )


def _parse_shard(shard: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]*)/([1-9][0-9]*)", str(shard or "1/1"))
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"shard is {shard!r}; write it as part/parts, such as 2/4")
    return int(match[1]), int(match[2])
