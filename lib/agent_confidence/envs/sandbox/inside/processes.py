"""Starts, confines and measures the box's processes."""
# ruff: noqa: PTH116, PTH118, PTH123, PTH208

import _signal as signal
import ctypes
import os
import resource
import struct
import time

PATIENCE = 6
"""However busy the machine, an action ends after this many times its limit."""
OPEN_FILES = 1024
MB = 2**20

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 4, 22, 38
_PRLIMIT_CALL = {"x86_64": 302, "aarch64": 261, "riscv64": 261, "ppc64le": 325}


def protect_supervisor() -> None:
    """Put this process out of its children's reach, or they could turn a failure into a fault.

    As process 1 it gets no signal from them that it has no handler for.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _prctl(_PR_SET_DUMPABLE, 0)  # No tracing, and no way in through /proc/1.
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if call := _PRLIMIT_CALL.get(os.uname().machine):
        load, equals, answer = 0x20, 0x15, 0x06
        steps = [  # A seccomp filter: prlimit(1, ...) gets EPERM, and all else is allowed.
            (load, 0, 0, 0), (equals, 0, 3, call), (load, 0, 0, 16), (equals, 0, 1, 1),
            (answer, 0, 0, 0x00050001), (answer, 0, 0, 0x7FFF0000),
        ]  # fmt: skip
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
        program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
        _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int = 0) -> None:
    values = map(ctypes.c_ulong, (first, second, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(option, *values):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


def start(command: list[str], variables: dict, limits: dict, source: int, sink: int) -> int:
    """Fork a process under the limits. If it can't run, it says so and exits like a shell."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        for target, handle in enumerate((source, sink, sink)):
            os.dup2(handle, target)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        for kind, wanted in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_NOFILE, OPEN_FILES),
            (resource.RLIMIT_FSIZE, limits["file_mb"] * MB),
            (resource.RLIMIT_NPROC, _kernel_process_limit(limits["processes"])),
            (resource.RLIMIT_AS, limits["memory_mb"] * MB),
        ):
            most = resource.getrlimit(kind)[1]
            value = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
            resource.setrlimit(kind, (value, value))
        _die_first_when_memory_is_short()
        os.execve(_find(command[0], variables["PATH"]), command, variables)
    except Exception as error:
        os.write(2, f"{command[0]}: cannot start: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def _find(program: str, path: str) -> str:
    places = (os.path.join(folder, program) for folder in path.split(":"))
    return next((place for place in places if os.access(place, os.X_OK)), program)


def _die_first_when_memory_is_short() -> None:
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")
    except OSError:  # Some container runtimes forbid it.
        pass


def _kernel_process_limit(processes: int) -> int:
    """Before Linux 5.14 all of a user's boxes share one count, so `Usage` has to do the rest."""
    major, minor = os.uname().release.replace("-", ".").split(".")[:2]
    return processes + 1 if (int(major), int(minor)) >= (5, 14) else processes + 4096


def signal_all(number: int) -> None:
    """From process 1, this reaches every other process of the box at once."""
    try:  # noqa: SIM105
        os.kill(-1, number)
    except ProcessLookupError:
        pass


class Usage:
    """What the box's processes use at this moment."""

    def __init__(self) -> None:
        self.time = time.monotonic()
        self.cpu_seconds = sum(os.times()[2:4])
        self.threads = self.memory = 0
        self.working = False
        deleted = {}
        for pid in os.listdir("/proc"):
            if not pid.isdigit() or pid == "1":
                continue
            try:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    fields = file.read().rpartition(b")")[2].split()
                self.working |= fields[0] in b"RD"
                self.cpu_seconds += sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
                self.threads += int(fields[17])
                self.memory += int(fields[21]) * resource.getpagesize()
                for handle in os.listdir(f"/proc/{pid}/fd"):
                    status = os.stat(f"/proc/{pid}/fd/{handle}")
                    if status.st_nlink == 0:
                        deleted[status.st_dev, status.st_ino] = status.st_size
            except (OSError, IndexError):  # It has just ended.
                continue
        self.deleted_bytes = sum(deleted.values())
        """In files that are open and have no name, which no walk finds."""

    def seconds_since(self, earlier: "Usage") -> float:
        """The time to charge: all of it when asleep, and only what it got when it wants the CPU."""
        wall = self.time - earlier.time
        if not (self.working or earlier.working):
            return wall
        return min(wall, max(self.cpu_seconds - earlier.cpu_seconds, wall / PATIENCE))
