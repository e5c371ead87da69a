import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from agent_confidence.processes import ServerProcess
from polling import eventually

FAMILY = ["sh", "-c", "trap '' TERM; sleep 60 & echo $!; wait"]


def gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_stop_ends_a_group_that_ignores_sigterm(tmp_path):
    with ServerProcess(FAMILY, scratch=tmp_path, grace_seconds=0.1) as server:
        child = int(eventually(server.last_output))
        assert server.exit_status() is None and not gone(child)
    server.stop()
    assert server.exit_status() == 128 + 9
    assert gone(server.pid) and eventually(lambda: gone(child)) and not tmp_path.exists()


def test_a_server_gets_time_to_end_by_itself(tmp_path):
    script = "trap 'echo $WORD; exit 3' TERM; echo ready; sleep 60 & wait"
    variables = os.environ | {"WORD": "bye"}
    with ServerProcess(["sh", "-c", script], log=tmp_path / "log", env=variables) as server:
        assert eventually(server.last_output) == "ready"
    assert server.exit_status() == 3
    assert (tmp_path / "log").read_text() == "ready\nbye\n"


def test_a_server_that_exits_takes_its_children_along():
    with ServerProcess(["sh", "-c", "sleep 60 & echo $!; exit 5"]) as server:
        assert eventually(server.exit_status) == 5
        assert eventually(lambda: gone(int(server.last_output())))


def test_it_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(ServerProcess, ["sleep", "60"]).result()
    with server:
        time.sleep(0.3)
        assert not gone(server.pid)


def test_it_ends_when_its_starter_is_killed_though_a_fork_lives_on(tmp_path):
    script = f"""
import os, time
from agent_confidence.processes import ServerProcess
server = ServerProcess({FAMILY}, scratch={str(tmp_path)!r}, grace_seconds=0.1)
while not server.last_output():
    time.sleep(0.01)
if os.fork():
    print(server.pid, server.last_output(), flush=True)
os.read(0, 1)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as starter:
        leader, child = map(int, starter.stdout.readline().split())
        starter.kill()
        assert eventually(lambda: gone(leader) and gone(child) and not tmp_path.exists())


def test_a_missing_program(tmp_path):
    with pytest.raises(OSError, match="can't run .*absent: No such file"):
        ServerProcess([tmp_path / "absent"], scratch=tmp_path)
    assert not tmp_path.exists()
