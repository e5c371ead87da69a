"""The units of a sweep's work. Each runs here or on a worker, and returns its failure, if any."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from agent_confidence.errors import AgentConfidenceError
from agent_confidence.stages import probes, replay, rollouts
from agent_confidence.stages.run import PROBES, REPLAY, ROLLOUTS, STAGES, Run
from agent_confidence.store.files import remove_partial_files, write_text
from agent_confidence.sweep.notebooks import execute


def is_complete(run: Run, stage: str) -> bool:
    """Some stages also depend on files that no stamp lists."""
    module = {ROLLOUTS: rollouts, REPLAY: replay, PROBES: probes}.get(stage)
    return module.is_complete(run) if module else run.is_done(stage)


@dataclass(frozen=True)
class Work:
    run: Run
    params: Path
    """The sweep's own copy of the params file, which no edit can change midway."""
    permit: Path
    """Exists for as long as the sweep does. Dask can't stop a running task, so it stops itself."""

    def is_finished(self, stage: str) -> bool:
        return self._copy(stage).exists() and is_complete(self.run, stage)

    def run_stages(self) -> str | None:
        """Execute each notebook whose stage isn't finished."""
        try:
            # A worker that was given up for dead may still be at it.
            with FileLock(self.run.folder / ".stages.lock"):
                remove_partial_files(self.run.folder)
                for stage in STAGES:
                    if not self.permit.exists():
                        return f"{stage}: the sweep was stopped"
                    if not self.is_finished(stage):
                        with self._announced(stage):
                            execute(stage, self._copy(stage), self._parameters())
        except (AgentConfidenceError, OSError) as error:
            return str(error)
        return None

    def run_shard(self, part: int, parts: int) -> str | None:
        copy = self._copy(f"{ROLLOUTS}.shard-{part}-of-{parts}")
        try:
            if not self.is_finished(ROLLOUTS):
                execute(ROLLOUTS, copy, {**self._parameters(), "shard": f"{part}/{parts}"})
        except (AgentConfidenceError, OSError) as error:
            return str(error)
        return None

    def _parameters(self) -> dict[str, str]:
        run = self.run
        return {"params": str(self.params), "setting": run.setting.name, "out": str(run.out)}

    def _copy(self, name: str) -> Path:
        return self.run.folder / "notebooks" / f"{name}.ipynb"

    @contextmanager
    def _announced(self, stage: str) -> Iterator[None]:
        path = self.run.folder / "progress" / "stage"
        write_text(path, stage)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
