"""Limits on a query, kept on our side of the socket: a hint can lift the server's own timer."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agent_confidence.envs.sql.server import ANSWER_SECONDS
from agent_confidence.params import Limits

LOOK_SECONDS = 0.1


class OverLimit(Exception):
    """Its argument is "time", "output" or "memory"."""


class MeteredSocket(socket.socket):
    """A unix socket whose reads raise `OverLimit` once a reply has cost too much."""

    def __init__(self, server_memory: Callable[[], int]) -> None:
        super().__init__(socket.AF_UNIX)
        self._server_memory = server_memory

    def allow(self, limits: Limits) -> None:
        """Start counting for the next reply."""
        now = time.monotonic()
        self._deadline, self._next_look = now + limits.seconds, now + LOOK_SECONDS
        self._bytes_left = limits.output_kb * 2**10
        self._growth_allowed = limits.memory_mb * 2**20
        self._memory_ceiling: int | None = None
        self.settimeout(ANSWER_SECONDS)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self.settimeout(LOOK_SECONDS)
        while (now := time.monotonic()) < self._deadline:
            if now >= self._next_look:
                self._next_look = now + LOOK_SECONDS
                self._look_at_memory()
            with suppress(TimeoutError):
                received = super().recv_into(*arguments, **options)
                self._bytes_left -= received
                if self._bytes_left < 0:
                    raise OverLimit("output")
                self.settimeout(ANSWER_SECONDS)
                return received
        raise OverLimit("time")

    def _look_at_memory(self) -> None:
        """MySQL's limit for a connection misses JSON, and an rlimit makes the server crash."""
        memory = self._server_memory()
        if self._memory_ceiling is None:
            self._memory_ceiling = memory + self._growth_allowed
        elif memory > self._memory_ceiling:
            raise OverLimit("memory")
