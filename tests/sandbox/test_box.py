"""What a box does for its caller, on every sandbox."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from agent_confidence.envs.sandbox import Entry, open_sandbox
from agent_confidence.errors import HarnessFault, InputError
from agent_confidence.params import Limits
from sandboxes import sandbox_name  # noqa: F401

TREE = [
    Entry(path="/a/b/text", text="é\n", mode="600", mtime=datetime(2020, 1, 2, tzinfo=UTC)),
    Entry(path="/a/bytes", base64="/wA="),
    Entry(path="/a/filled", size=3, fill=65),
    Entry(path="/a/link", type="symlink", target="b/text"),
]
SYSTEM = ["/usr", "/bin", "/lib", "/lib64"]


@pytest.fixture(scope="module")
def sandbox(sandbox_name):  # noqa: F811
    with open_sandbox(sandbox_name, Limits(processes=20)) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def box(sandbox):
    with sandbox.box(TREE, made=1_700_000_000) as box:
        yield box


def bash(box, script, **options):
    return box.run(["bash", "-c", script], **options)


def test_the_tree_is_built_as_listed(box):
    assert bash(box, "cat /a/link /a/bytes /a/filled").output == "é\n".encode() + b"\xff\0AAA"
    assert bash(box, "stat -c '%a %u %Y' /a/b/text /a/bytes /a/b").text.splitlines() == [
        "600 0 1577923200", "644 0 1700000000", "755 0 1700000000",
    ]  # fmt: skip


def test_a_command_gives_both_streams_and_its_status(box):
    result = bash(box, "echo out; echo err >&2; pwd; echo $X; exit 3", variables={"X": "x"})
    assert (result.text, result.status, result.stopped) == ("out\nerr\n/\nx\n", 3, None)
    assert bash(box, "kill -9 $$").status == 137
    assert box.run(["no-such-program"]).status == 127


def test_root_reads_a_file_whatever_its_mode(box):
    assert bash(box, "echo x >/tmp/f; chmod 000 /tmp/f; cat /tmp/f").text == "x\n"


def test_output_up_to_the_limit_is_whole(box):
    whole, cut = (bash(box, "printf 12345", max_bytes=limit) for limit in (5, 4))
    assert (whole.output, whole.stopped) == (b"12345", None)
    assert (cut.output, cut.stopped) == (b"1234", "output")


def test_python_has_the_standard_library_and_no_packages(box):
    code = "import sqlite3, zlib, decimal, importlib.util as u; print(u.find_spec('pydantic'))"
    assert box.run(["python3", "-c", code]).text == "None\n"


def test_a_spawned_process_answers_message_by_message(box):
    box.spawn(["cat"])
    assert box.exchange(b"one;two;", until=b";").output == b"one;"
    assert box.exchange(b"", until=b";").output == b"two;"
    large = bytes(range(255)) * 2000 + b"\xff\xff"  # More than both pipes hold.
    result = box.exchange(large, until=b"\xff\xff")
    assert (result.output, result.status) == (large, None)


def test_a_late_process_is_killed_with_its_children_and_can_be_replaced(box):
    box.spawn(["bash", "-c", "echo kept >/tmp/kept; setsid sleep 60 & echo ready; sleep 60"])
    box.exchange(b"", until=b"\n")
    result = box.exchange(b"x" * 200_000, until=b"\n", seconds=0.1)  # It never reads that.
    assert (result.stopped, result.status) == ("time", 137)
    box.spawn(["bash", "-c", "set -- /proc/[0-9]*; echo $#; cat /tmp/kept"])
    result = box.exchange(b"", until=b"never")
    assert (result.text, result.status) == ("2\nkept\n", 0)


def test_kill_ends_the_process(box):
    box.spawn(["cat"])
    box.kill()
    assert box.exchange(b"hello\n", until=b"\n").status == 137


def test_processes_are_paused_between_exchanges(box):
    box.spawn(["bash", "-c", "echo; while :; do echo >>/tmp/ticks; sleep 0.01; done"])
    box.exchange(b"", until=b"\n")
    time.sleep(0.1)
    before = box.snapshot(SYSTEM)
    time.sleep(0.1)
    assert box.snapshot(SYSTEM) == before
    box.exchange(b"", until=b"\n", seconds=0.3)
    assert box.snapshot(SYSTEM) != before


def test_boxes_share_no_files_and_no_process_limit_and_outlive_their_threads(sandbox):
    with ThreadPoolExecutor(3) as pool:
        boxes = list(pool.map(lambda _: sandbox.box(), range(3)))
    script = "for i in {1..15}; do sleep 60 & done; echo >>/mine; wc -l </mine; wait"
    for box in boxes:
        box.spawn(["bash", "-c", script])
        assert box.exchange(b"", until=b"\n").text == "1\n"
    for box in boxes:
        box.close()
    with pytest.raises(HarnessFault, match="closed"):
        boxes[0].run(["true"])


def test_a_tree_that_clashes_with_the_sandbox_is_bad_input(sandbox):
    with pytest.raises(InputError, match="/tmp"):
        sandbox.box([Entry(path="/tmp", text="a file")])


def test_under_bubblewrap_a_search_meets_no_closed_folder_in_proc():
    with open_sandbox("bubblewrap", Limits()) as sandbox, sandbox.box() as box:
        assert box.run(["find", "/proc", "/dev", "-name", "absent"]).text == ""
