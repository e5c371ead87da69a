"""The interface of the sandboxes, and the host's end of the talk with a box.

A sandbox only has to start `SUPERVISOR` in isolation and hand back its standard streams. That
program (see `inside`) builds the tree, runs the commands, applies the limits and reads the files,
so every sandbox behaves alike and the host never opens anything that an agent made.
"""

import ast
import marshal
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, ClassVar, Literal, Protocol, Self

from agent_confidence.envs.sandbox.inside.processes import PATIENCE
from agent_confidence.envs.sandbox.tree import Entry, for_supervisor
from agent_confidence.errors import HarnessFault, InputError
from agent_confidence.params import Limits

HOSTNAME = "sandbox"
VARIABLES = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "HOSTNAME": HOSTNAME,
}
CAPABILITIES = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID")
"""Enough to be root among the box's own files."""
SUPERVISOR = ("python3", "-ISBc", "import sys;exec(eval(sys.stdin.buffer.readline()))")
ANSWER_SECONDS = 120
"""A supervisor that is this late, beyond any time limit, is taken for dead."""

Stop = Literal["time", "output", "disk", "memory", "processes"]


@dataclass(frozen=True)
class Result:
    output: bytes
    """Standard output and error together."""
    status: int | None
    """The exit status, 128 + N after signal N. None while the process lives."""
    stopped: Stop | None = None
    """The limit for which the process and all its children were killed."""
    notice: str = ""
    """A sentence for the agent about that limit."""

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


class Link(Protocol):
    """The standard streams of a supervisor. A failure is an `OSError`."""

    def send(self, data: bytes) -> None: ...

    def receive(self, seconds: float) -> bytes:
        """Some output; nothing once the supervisor has gone."""

    def close(self) -> None:
        """End the box and remove all of it."""


class Box:
    """A private, writable `/` with no network, in which commands run as root.

    It has bash, the usual tools and `python3` with the standard library alone: under bubblewrap
    this very interpreter, under Docker the image's. It runs one process, with its children, at a
    time. Use it from any thread, one at a time. A box that has died raises `HarnessFault`.
    """

    def __init__(self, link: Link, sandbox: "Sandbox") -> None:
        self._link: Link | None = link
        self._limits, self._variables = sandbox.limits, sandbox.variables
        self._memory_kills = sandbox.host_memory_kills
        self._kills_at_spawn = 0

    def run(
        self,
        command: Sequence[str],
        *,
        variables: Mapping[str, str] | None = None,
        seconds: float | None = None,
        max_bytes: int | None = None,
    ) -> Result:
        """Run a command in `/` with empty input. No process outlives the call."""
        self._spawn(command, variables, interactive=False)
        return self._exchange(b"", b"", seconds, max_bytes)

    def spawn(self, command: Sequence[str], *, variables: Mapping[str, str] | None = None) -> None:
        """Start a long-lived process to `exchange` bytes with. It replaces any earlier one."""
        self._spawn(command, variables, interactive=True)

    def exchange(
        self,
        data: bytes,
        *,
        until: bytes,
        seconds: float | None = None,
        max_bytes: int | None = None,
    ) -> Result:
        """Write to the spawned process, and read through the next `until` or to the process's end.

        `seconds` and `max_bytes` default to the limits. Time spent waiting for a busy machine's
        CPU is not counted. Between exchanges, all the box's processes are paused. Once a result
        has a `status` they are gone, and the files stay: `spawn` again.
        """
        return self._exchange(data, until, seconds, max_bytes)

    def kill(self) -> None:
        """End the spawned process and all its children."""
        self._call("kill")

    def snapshot(self, skip: Sequence[str] = ()) -> dict[str, str]:
        """Each path outside the folders `skip`, with its type, mode and content's hash."""
        return self._call("snapshot", skip=list(skip))

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _spawn(
        self, command: Sequence[str], variables: Mapping[str, str] | None, interactive: bool
    ) -> None:
        variables = {**self._variables, **(variables or {})}
        self._kills_at_spawn = self._memory_kills()
        self._call("spawn", command=list(command), variables=variables, interactive=interactive)

    def _exchange(
        self, data: bytes, until: bytes, seconds: float | None, max_bytes: int | None
    ) -> Result:
        limits = self._limits
        seconds = limits.seconds if seconds is None else seconds
        max_bytes = limits.output_kb * 1024 if max_bytes is None else max_bytes
        output, status, stopped = self._call(
            "exchange",
            wait=seconds * PATIENCE,
            data=data,
            marker=until,
            seconds=seconds,
            max_bytes=max_bytes,
        )
        killed = status == 128 + signal.SIGKILL and not stopped
        if killed and self._memory_kills() > self._kills_at_spawn:
            raise HarnessFault("the machine ran out of memory, and killed the agent's process")
        notice = {
            None: "",
            "time": f"Stopped: it ran past the time limit of {seconds:g} seconds.",
            "output": f"Stopped: its output passed the limit of {max_bytes / 1024:g} kB.",
            "disk": f"Stopped: the disk is full ({limits.disk_mb} MB, or folders nested too deep).",
            "memory": "Stopped: its processes together used too much memory.",
            "processes": f"Stopped: it passed the limit of {limits.processes} processes.",
        }[stopped]
        return Result(output, status, stopped, notice)

    def _call(self, method: str, wait: float = 0, preamble: bytes = b"", **arguments: Any) -> Any:
        if self._link is None:
            raise HarnessFault("the box is closed")
        reply = bytearray()
        try:
            self._link.send(preamble + ascii([method, arguments]).encode() + b"\n")
            while not reply.endswith(b"\0"):
                if not (chunk := self._link.receive(wait + ANSWER_SECONDS)):
                    raise ConnectionError("its supervisor has gone")
                reply += chunk
        except BaseException as error:
            self.close()  # After an interrupt too: the next reply would answer this request.
            if not isinstance(error, OSError):
                raise
            last_words = reply[-500:].decode(errors="replace").strip()
            raise HarnessFault(f"the box died: {last_words or error}") from error
        # Standard error shares the stream, so a launcher's warning may come first.
        return ast.literal_eval(reply[reply.rfind(b"\n") + 1 : -1].decode())


class Sandbox(ABC):
    """Makes boxes, for any number of threads. Close the boxes first, then the sandbox."""

    lends_python: ClassVar[bool] = False
    """Whether the boxes run this very interpreter, and so can be sent compiled code."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.variables = dict(VARIABLES)

    def host_memory_kills(self) -> int:
        """How many processes the kernel has killed for want of memory that no box could cause."""
        return 0

    def box(self, tree: Sequence[Entry] = (), made: float | None = None) -> Box:
        """A fresh box that holds `tree`, whose files date from the time `made`: now by default."""
        entries = for_supervisor(tree)
        try:
            box = Box(self.launch(), self)
        except OSError as error:
            raise HarnessFault(f"the box did not start: {error}") from error
        problem = box._call(
            "start",
            preamble=_program(self.lends_python),
            limits=self.limits.model_dump(),
            tree=entries,
            made=int(time.time() if made is None else made),
        )
        if problem:
            box.close()
            raise InputError(f"the file tree clashes with the sandbox's own files: {problem}")
        return box

    @abstractmethod
    def launch(self) -> Link:
        """Start `SUPERVISOR` as the first process of a new box."""

    @abstractmethod
    def advice(self) -> str:
        """What to try when no box starts."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@cache
def _program(compiled: bool) -> bytes:
    """The line that `SUPERVISOR` runs: the modules of `inside`, which are in no file of the box."""
    package = f"{__package__}.inside"
    sources = {
        name: files(package).joinpath(f"{name}.py").read_text("utf-8")
        for name in ("files", "processes", "supervisor")
    }
    if compiled:
        codes = {name: compile(source, name, "exec") for name, source in sources.items()}
        modules = f"__import__('marshal').loads({marshal.dumps(codes)!r})"
    else:
        modules = repr(sources)
    program = (
        f"package = sys.modules[{package!r}] = type(sys)('inside')\n"
        f"for name, source in {modules}.items():\n"
        "    module = vars(package)[name] = type(sys)(name)\n"
        "    exec(source, vars(module))\n"
        "package.supervisor.serve()"
    )
    return ascii(program).encode() + b"\n"
