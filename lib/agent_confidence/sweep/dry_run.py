"""What a sweep would do, and whether this machine has what that needs. No weights are fetched."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pandas as pd

from agent_confidence.doctor import Check, check_gpu, check_model
from agent_confidence.envs import make_environment
from agent_confidence.errors import AgentConfidenceError
from agent_confidence.models.loading import check_runnable, dtype_name
from agent_confidence.models.vllm import check_vllm
from agent_confidence.params import Setting, Sweep
from agent_confidence.stages.run import STAGES, Run
from agent_confidence.sweep.cluster import check_installed
from agent_confidence.sweep.work import is_complete


def list_work(runs: Sequence[Run]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "setting": run.setting.name,
            "engine": run.setting.engine,
            "episodes": _episodes(run.setting),
            "turns": run.setting.max_turns,
            "to do": _to_do(run),
        }
        for run in runs
    )


def check_needs(sweep: Sweep, runs: Sequence[Run]) -> Iterator[Check]:
    """Each need once, however many settings have it."""
    settings = [run.setting for run in runs]
    for setting in {(s.env, s.tasks, s.sandbox): s for s in settings}.values():
        yield _attempt(setting.env, partial(_open_environment, setting))
    for setting in {(s.model, s.revision): s for s in settings}.values():
        yield (found := check_model(setting.model, setting.revision))
        if found.state == "ok":
            yield _attempt("replay", partial(_can_replay, setting))
    servers = [s for s in settings if s.engine == "vllm"]
    for setting in {s.vllm.url and (s.vllm.url, s.model): s for s in servers}.values():
        yield _attempt("vLLM", partial(check_vllm, setting))
    if sweep.cluster:
        yield _attempt("cluster", check_installed)
    yield check_gpu()


def _attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "ok", check())
    except AgentConfidenceError as error:
        return Check(name, "missing", str(error))


def _open_environment(setting: Setting) -> str:
    environment = make_environment(setting)
    tasks = environment.tasks()
    with environment:
        environment.start(tasks[0]).close()
    return f"{len(tasks):,} tasks, and an episode starts"


def _can_replay(setting: Setting) -> str:
    check_runnable(setting)
    return f"{setting.model} would run in {dtype_name(setting)}"


def _episodes(setting: Setting) -> str:
    environment = make_environment(setting)
    intercode = setting.tasks == "intercode"
    tasks = environment.paper_task_count if intercode else len(environment.tasks())
    if setting.n_tasks and setting.n_tasks <= tasks:
        return f"{setting.n_tasks * setting.samples:,}"
    return f"about {tasks * setting.samples:,}"  # The audit has the last word.


def _to_do(run: Run) -> str:
    first = next((stage for stage in STAGES if not is_complete(run, stage)), None)
    return f"from {first}" if first else "nothing"
