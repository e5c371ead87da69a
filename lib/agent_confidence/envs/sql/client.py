"""An account and a connection of one's own, with limits that no query can lift."""

import re
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pymysql
from pymysql.constants import CR, ER

from agent_confidence.envs.sql.reward import Row
from agent_confidence.envs.sql.server import ANSWER_SECONDS, MySqlServer
from agent_confidence.errors import HarnessFault
from agent_confidence.params import Limits

MAX_QUERY_CHARS = 100_000
OUT_OF_MEMORY = 4082  # ER_DA_CONN_LIMIT
CONNECTION_ENDED = frozenset({
    CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST, ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED,
    ER.NET_PACKET_TOO_LARGE,
})  # fmt: skip
SERVER_WIDE_NAMES = re.compile(r"get_lock|^\s*xa\s", re.IGNORECASE)
"""Named locks and XA transactions need no privilege, and all connections share their names."""


@dataclass(frozen=True)
class Result:
    columns: tuple[str, ...] = ()
    rows: tuple[Row, ...] | None = None
    """None where the statement has no result set, or failed."""
    error: str | None = None
    timed_out: bool = False


class _OutOfTime(Exception):
    pass


class _TooLarge(Exception):
    pass


class _MeteredSocket(socket.socket):
    """Stops a reply on our side. A hint or a session variable can lift the server's own timer."""

    def allow(self, seconds: float, size: int) -> None:
        self.deadline = time.monotonic() + seconds
        self.bytes_left = size
        self.settimeout(ANSWER_SECONDS)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        seconds_left = self.deadline - time.monotonic()
        if seconds_left <= 0:
            raise _OutOfTime
        self.settimeout(seconds_left)
        try:
            received = super().recv_into(*arguments, **options)
        except TimeoutError:
            raise _OutOfTime from None
        self.bytes_left -= received
        if self.bytes_left < 0:
            raise _TooLarge
        return received


class Client:
    """Whatever a query does comes back as a `Result`; only a dead server is a `HarnessFault`."""

    def __init__(self, server: MySqlServer, database: str, limits: Limits) -> None:
        self.server, self.database, self.limits = server, database, limits
        self.account = server.add_account()
        self._connect()

    def _connect(self) -> None:
        self._socket = _MeteredSocket(socket.AF_UNIX)
        self._allow_housekeeping()
        self._connection = pymysql.connect(
            user=self.account,
            database=self.database,
            ssl_disabled=True,
            autocommit=None,
            defer_connect=True,
        )
        try:
            self._socket.connect(self.server.socket)
            self._connection.connect(self._socket)
        except (OSError, pymysql.Error, _OutOfTime) as error:
            self._socket.close()
            raise HarnessFault(f"can't connect to the MySQL server: {error!r}") from error

    def _allow_housekeeping(self) -> None:
        self._socket.allow(ANSWER_SECONDS, 2**16)

    def _ensure_connected(self) -> None:
        """An earlier action may have ended the connection, at once or by an idle time-out."""
        if self._connection.open:
            with suppress(pymysql.Error, _OutOfTime):
                self._allow_housekeeping()
                self._connection.ping(reconnect=False)
                return
        self._disconnect()
        self._connect()

    def _disconnect(self) -> None:
        with suppress(pymysql.Error):  # it is closed already
            self._connection.close()

    def run(self, query: str) -> Result:
        if len(query) > MAX_QUERY_CHARS:
            return Result(error=f"The query is longer than {MAX_QUERY_CHARS} characters.")
        if SERVER_WIDE_NAMES.search(query):
            return Result(error="Named locks and XA transactions are not available.")
        self._ensure_connected()
        limits = self.limits
        self._socket.allow(limits.seconds, limits.output_kb * 2**10)
        cursor = self._connection.cursor()
        try:
            cursor.execute(query.encode(errors="replace"))  # type: ignore[arg-type]
        except _OutOfTime:
            return self._abort(f"The query was stopped after {limits.seconds:g} s.", timed_out=True)
        except _TooLarge:
            return self._abort(f"The result is larger than {limits.output_kb} KB.")
        except (ValueError, ArithmeticError):  # the query chose another character set
            return self._abort("The result is not UTF-8 text.")
        except pymysql.Error as error:
            if error.args[0] == OUT_OF_MEMORY:
                return self._abort(f"The query used more than {limits.memory_mb} MB of memory.")
            if error.args[0] in CONNECTION_ENDED or not self._connection.open:
                return self._abort("The query was interrupted.")
            return Result(error=str(error.args[-1]))
        if cursor.description is None:
            return Result()
        if cursor.rowcount > limits.rows:
            return Result(error=f"The result has more than {limits.rows} rows.")
        return Result(tuple(column[0] for column in cursor.description), tuple(cursor.fetchall()))

    def _abort(self, cause: str, timed_out: bool = False) -> Result:
        """Killing the connection also proves that the server is alive, and the cause the query."""
        self._disconnect()
        self.server.kill(self._connection.thread_id())
        return Result(error=f"{cause} The connection was reset.", timed_out=timed_out)

    def close(self) -> None:
        self._disconnect()
        with suppress(HarnessFault):  # the account went with the server
            self.server.drop_account(self.account)
