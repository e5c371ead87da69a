"""Task files, manifests and setup scripts."""

import json
import shutil

import pytest

from agent_confidence.envs.bash import BashEnvironment
from agent_confidence.envs.bash.tasks import cached_tree
from agent_confidence.envs.sandbox import open_sandbox
from agent_confidence.errors import InputError, SetupError
from agent_confidence.params import EnvParams, Limits

SCRIPT = r"""
mkdir -p /made/empty
printf 'a\xff' >'/made/two words'
chmod 400 '/made/two words'
touch -m -t 202301020304.05 /made/old
ln -s old /made/link
echo $RANDOM$RANDOM >/made/random
touch /var/ignored /made/no/such/folder
"""


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_CONFIDENCE_CACHE", str(tmp_path))
    with open_sandbox("bubblewrap", Limits()) as sandbox:
        yield sandbox


def environment(tmp_path, files):
    path = tmp_path / "tasks.json"
    path.write_text(json.dumps([{"query": "q", "gold": "ls", "files": files}]))
    return BashEnvironment(EnvParams(env="bash", tasks=str(path)))


def test_a_script_runs_once_and_its_tree_can_be_rebuilt(sandbox):
    tree = cached_tree(SCRIPT, sandbox)
    assert cached_tree(SCRIPT, sandbox) == tree
    assert {entry.path: entry.mtime.isoformat() for entry in tree if entry.mtime} == {
        "/made/old": "2023-01-02T03:04:05+00:00"
    }
    with sandbox.box(tree) as rebuilt, sandbox.box() as scripted:
        scripted.run(["bash", "-c", SCRIPT])
        skip = ["/var", "/made/random"]
        assert "/made/two words" in rebuilt.snapshot(skip)
        assert rebuilt.snapshot(skip) == scripted.snapshot(skip)
    assert cached_tree("true", sandbox) == []


def test_a_script_that_lacks_a_tool_is_not_cached(sandbox, tmp_path):
    with pytest.raises(SetupError, match="no-such-tool"):
        cached_tree("no-such-tool", sandbox)
    assert not list(tmp_path.rglob("*.json"))


def test_a_damaged_cache_says_how_to_mend_it(sandbox, tmp_path):
    cached_tree("true", sandbox)
    next(tmp_path.rglob("*.json")).write_text("[{")
    with pytest.raises(SetupError, match="Delete that file"):
        cached_tree("true", sandbox)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([{"path": "relative"}], "absolute path"),
        ([{"path": "/a/../b"}], "absolute path"),
        ([{"path": "/usr/x"}], "belongs to the sandbox"),
        ([{"path": "/run/shell"}], "belongs to the sandbox"),
        ([{"path": "/a", "mode": 420}], "in quotes"),
        ([{"path": "/a", "text": "x", "size": 1}], "only one of"),
        ([{"path": "/a", "base64": "!"}], "base64"),
        ([{"path": "/a", "type": "symlink"}], "target"),
        ([{"path": "/a", "mtime": "2024-01-01T00:00:00"}], "timezone"),
        ([{"path": "/a"}, {"path": "/a"}], "listed twice"),
        ([{"path": "/a"}, {"path": "/a/b"}], "which is a file"),
        ([{"path": f"/{name}", "size": 2**26} for name in "ab"], "at most 64 MB"),
    ],
)
def test_a_bad_tree_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(InputError, match=rf"(?s)tasks\.json.*{cause}"):
        environment(tmp_path, files).tasks()


def test_an_edited_tree_changes_the_fingerprint(tmp_path):
    def fingerprint(text):
        env = environment(tmp_path, [{"path": "/a", "text": text}])
        return env.fingerprint(env.tasks()[0])

    assert fingerprint("x") == fingerprint("x") != fingerprint("y")


def test_an_edited_manifest_changes_its_tasks_fingerprints(intercode, tmp_path, monkeypatch):
    for folder in ("fixtures", "data/nl2bash"):
        shutil.copytree(intercode / folder, tmp_path / folder, copy_function=shutil.copyfile)
    monkeypatch.setenv("AGENT_CONFIDENCE_DATA", str(tmp_path))
    env = BashEnvironment(EnvParams(env="bash"))
    before = list(map(env.fingerprint, env.tasks()))
    (tmp_path / "fixtures/fs_4.json").write_text('[{"path": "/new"}]')
    changed = [
        t.id for t, old in zip(env.tasks(), before, strict=True) if env.fingerprint(t) != old
    ]
    assert changed == [f"4:{index}" for index in range(27)]
