"""Executing one notebook with papermill, and keeping the executed copy."""

import logging
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from agent_confidence import workspace
from agent_confidence.errors import AgentConfidenceError

_LONGEST_MESSAGE = 400


class NotebookFailed(AgentConfidenceError):
    pass


class _ThisPython(AsyncKernelManager):
    """A kernel of the running Python, whatever kernels the user has installed."""

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        # The sweep draws the progress itself; bars would only litter the executed copy.
        quiet = {"TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        return KernelSpec(argv=argv, language="python", env=quiet)

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        # What the cells print goes to the notebook. The kernel's own log would bury the progress.
        await super().start_kernel(**options, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def execute(name: str, copy: Path, parameters: Mapping[str, Any]) -> None:
    """Run a notebook. `copy` exists only after a success; a failure leaves `*.unfinished.ipynb`."""
    unfinished = copy.with_suffix(".unfinished.ipynb")
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        papermill.execute_notebook(
            workspace.NOTEBOOKS / f"{name}.ipynb",
            unfinished,
            dict(parameters),
            progress_bar=False,
            start_timeout=300,
            kernel_manager_class=_ThisPython,
        )
    except papermill.PapermillExecutionError as error:
        cause = " ".join(f"{error.ename}: {error.evalue}".split())[:_LONGEST_MESSAGE]
        raise NotebookFailed(f"{name}: {cause}\n  See {unfinished}") from None
    except DeadKernelError:
        raise NotebookFailed(f"{name}: its kernel died, perhaps for lack of memory") from None
    unfinished.replace(copy)
