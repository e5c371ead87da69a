import hashlib
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_confidence.envs import data
from agent_confidence.errors import SetupError

FILE, OTHER, CONTENT = "data/tasks.json", "data/other.json", b"[1, 2]"


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """A folder that is served on loopback in place of InterCode's repository."""
    folder = tmp_path / "origin"
    (folder / "data").mkdir(parents=True)
    (folder / FILE).write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        checksum = hashlib.sha256(CONTENT).hexdigest()
        monkeypatch.setattr(data, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(data, "checksums", lambda: {FILE: checksum, OTHER: checksum})
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AGENT_CONFIDENCE_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("AGENT_CONFIDENCE_DATA", raising=False)
        yield folder
        server.shutdown()


def test_a_file_is_downloaded_once(origin):
    assert data.missing_files() == [FILE, OTHER]
    path = data.intercode_file(FILE)
    assert path.read_bytes() == CONTENT
    assert path.is_relative_to(data.cache_folder())
    assert data.missing_files() == [OTHER]
    (origin / FILE).unlink()
    assert data.intercode_file(FILE) == path


def test_a_damaged_copy_is_downloaded_again(origin):
    data.intercode_file(FILE).write_bytes(b"[1")
    assert not data.is_at_hand(FILE)
    assert data.intercode_file(FILE).read_bytes() == CONTENT


def test_a_download_with_the_wrong_checksum_is_not_kept(origin):
    (origin / FILE).write_bytes(b"[3]")
    with pytest.raises(SetupError, match="checksum is wrong"):
        data.intercode_file(FILE)
    assert not [path for path in data.cache_folder().rglob("*") if path.is_file()]


def test_a_file_that_the_server_lacks(origin):
    with pytest.raises(SetupError, match="404"):
        data.intercode_file(OTHER)


def test_offline_the_error_says_what_to_put_where(origin, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(data, "BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/")
        with pytest.raises(SetupError) as error:
            data.intercode_file(FILE)
        place = data.intercode_folder() / FILE
        for fact in (data.BASE_URL + FILE, str(place), "AGENT_CONFIDENCE_DATA"):
            assert fact in str(error.value)
        place.write_bytes(CONTENT)
        assert data.intercode_file(FILE) == place


def test_a_data_folder_is_read_in_place_and_only_its_used_files_are_checked(origin, monkeypatch):
    monkeypatch.setenv("AGENT_CONFIDENCE_DATA", str(origin))
    assert data.intercode_file(FILE) == origin / FILE
    with pytest.raises(SetupError, match="other.json is missing"):
        data.intercode_file(OTHER)
    (origin / FILE).write_bytes(b"[3]")
    with pytest.raises(SetupError, match="differs from its checksum"):
        data.intercode_file(FILE)
    assert not data.cache_folder().exists()


def test_the_checksums_are_those_of_intercodes_task_files(intercode):
    task_files = [path for path in data.checksums() if path.startswith("data/")]
    assert len(task_files) == 7
    assert data.missing_files(task_files) == []
