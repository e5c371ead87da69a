import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from agent_confidence.episode import Boundary
from agent_confidence.errors import InputError, SetupError
from agent_confidence.models.chat import Chat
from agent_confidence.models.decoder import Decoder
from agent_confidence.reading import Reader, ReaderParams, disk_cache
from agent_confidence.reading.layout import Layout
from tiny_models import chat, naive_pass, random_model


@cache
def plain_model():
    return random_model(vocabulary=len(chat().tokenizer))


@pytest.fixture
def reader(toy_model, tmp_path, monkeypatch):
    monkeypatch.setattr(Chat, "load", lambda *_, **__: chat())  # The same tokenizer, loaded once.
    return lambda **params: Reader(ReaderParams(**{"model": str(toy_model)} | params), tmp_path)


@pytest.fixture
def fed(monkeypatch):
    """Each pass's cache and number of tokens."""
    passes, step = [], Decoder.step

    def counted(decoder, feeds):
        passes.extend((feed.cache, len(feed.token_ids)) for feed in feeds)
        return step(decoder, feeds)

    monkeypatch.setattr(Decoder, "step", counted)
    return passes


@pytest.fixture
def trials(run):
    """Two systems, two tasks each and two trials, with no neighbours that begin alike."""
    return [
        run(
            *[("system", f"{system} rule. " * 9), ("user", f"{task} it.")],
            *[("assistant", "Look.", ("find", "{}")), ("tool", f"{trial} rows")],
            *[("assistant", ""), ("assistant", f"Done {trial}.")],
            id=f"{system}-{task}#{trial}",
            success=[False, True][trial],
        )
        for trial in range(2)
        for task in ("Book", "Cancel")
        for system in ("One", "Two")
    ]


def assert_same(first, second, turns=None, atol=0):
    for name in ("residuals", "action_means", "drift"):
        ours, theirs = getattr(first.states, name), getattr(second.states, name)
        np.testing.assert_allclose(ours, theirs[:turns], atol=atol, rtol=0)
    for ours, theirs in zip(first.episode.turns, second.episode.turns[:turns], strict=True):
        np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=atol, rtol=0)


def assert_as_transformers_gives(reading, windows):
    turns = iter(enumerate(reading.episode.turns))
    for window in windows:
        residuals, logprobs = naive_pass(plain_model(), window.token_ids)
        for placed, (index, turn) in zip(window.turns, turns, strict=False):
            for boundary, at in zip(Boundary, placed.boundaries.positions(), strict=True):
                expected = np.nan if at is None else residuals[at, 1:]
                ours = reading.states.residuals[index, boundary]
                np.testing.assert_allclose(ours, expected, atol=1e-3)
            mean = residuals[placed.boundaries.action_span(), 1:].mean(0)
            np.testing.assert_allclose(reading.states.action_means[index], mean, atol=1e-3)
            rows = logprobs[placed.start - 1 : placed.end - 1]
            own = rows[range(len(rows)), reading.episode.token_ids[turn.start : turn.end]]
            np.testing.assert_allclose(turn.logprobs, own, atol=2e-4)
            best = -np.sort(np.partition(-rows, 5)[:, :5])
            np.testing.assert_allclose(turn.top_logprobs, best, atol=2e-4)
            named = np.take_along_axis(rows, np.array(turn.top_ids), 1)
            np.testing.assert_allclose(named, best, atol=2e-4)
    assert next(turns, None) is None


def test_shared_beginnings_are_fed_once_and_read_as_transformers_does(reader, trials, fed, capsys):
    readings = list(reader().read(trials))
    labels = [(r.episode.id, r.episode.reward, r.cut) for r in readings]
    assert labels == [(t.id, float(t.success), False) for t in trials]
    for reading in readings:
        assert_as_transformers_gives(reading, [reading.episode])
    sequences = [tuple(reading.episode.token_ids) for reading in readings]
    beginnings = {tokens[:n] for tokens in sequences for n in range(1, len(tokens))}
    assert sum(count for _, count in fed) == len(beginnings) < sum(map(len, sequences)) / 1.5
    (only_cache,) = {cache for cache, _ in fed}
    assert only_cache.capacity < max(map(len, sequences))
    printed = capsys.readouterr()
    assert "8/8" in printed.err and not printed.out


def test_a_cut_run_is_read_in_windows_and_its_beginnings_read_the_same(reader, run, tmp_path):
    messages = [("system", "Rule. " * 50), ("user", "Go.")]
    for n in range(8):
        messages += [("assistant", f"Step {n}.", ("f", "{}")), ("tool", "row " * 9 * n)]
    (whole,) = reader(max_context=256).read([run(*messages)])
    windows = Layout(chat(), 256, 2048).lay_out(run(*messages)).windows
    assert whole.cut and len(windows) > 2
    assert_as_transformers_gives(whole, windows)
    for turns in (2, len(windows[0].turns) + 1, 7):
        (part,) = reader(max_context=256).read([run(*messages[: 1 + 2 * turns])])
        assert_same(part, whole, turns, atol=1e-3)


def test_a_turn_is_not_taken_from_a_run_that_only_looks_alike(reader, run):
    runs = [run(("user", "Go."), ("assistant", reply)) for reply in ("Yes sir", "Yes now", "Yes")]
    runs.append(run(("user", "Stop."), ("assistant", "Yes")))
    for reading in reader().read(runs):
        assert_as_transformers_gives(reading, [reading.episode])


def test_a_second_read_loads_no_weights_whatever_the_labels(reader, trials, monkeypatch):
    first = list(reader().read(trials))
    monkeypatch.setattr(Decoder, "load", lambda _: pytest.fail("the weights were loaded"))
    unlabelled = [t.model_copy(update={"success": None, "id": "new"}) for t in trials]
    for before, again in zip(first, reader().read(unlabelled), strict=True):
        assert again.episode == before.episode.model_copy(update={"reward": None, "id": "new"})
        assert_same(again, before)


def test_what_changes_the_states_misses_the_cache(reader, trials, tmp_path, monkeypatch):
    def entries(**params):
        list(reader(**params).read(trials[:1]))
        return len(list(tmp_path.rglob("*.safetensors")))

    counts = [entries(dtype="float32"), entries(dtype="float32", max_context=512)]
    counts += [entries(layers=[1.0]), entries(dtype="bfloat16"), entries(max_message_tokens=32)]
    monkeypatch.setattr(disk_cache, "LAYOUT_VERSION", 0)
    assert [*counts, entries()] == [1, 1, 2, 3, 4, 5]


def test_an_interrupted_read_keeps_what_it_finished(reader, trials, tmp_path, monkeypatch):
    step = Decoder.step

    def interrupted(decoder, feeds):
        if len(list(tmp_path.rglob("*.safetensors"))) == 3:
            raise KeyboardInterrupt
        return step(decoder, feeds)

    resumed = reader()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Decoder, "step", interrupted)
        list(resumed.read(trials))
    kept = {path: path.stat().st_ino for path in tmp_path.rglob("*.safetensors")}
    for reading in resumed.read(trials):
        assert_as_transformers_gives(reading, [reading.episode])
    assert len(kept) == 3 and all(path.stat().st_ino == inode for path, inode in kept.items())


def test_a_damaged_entry_is_computed_again(reader, trials, tmp_path):
    reading = reader()
    (sound,) = reading.read(trials[:1])
    (path,) = tmp_path.rglob("*.safetensors")
    content = path.read_bytes()
    flipped = content[:-999] + bytes([content[-999] ^ 1]) + content[-998:]
    for damaged in (b"", content[:-1], flipped, content.replace(b"F32", b"I32", 1)):
        path.write_bytes(damaged)
        assert_same(*reading.read(trials[:1]), sound)
        assert path.read_bytes() == content


def test_the_default_cache_follows_the_environment(reader, trials, tmp_path, monkeypatch):
    params = reader().params
    monkeypatch.setenv("AGENT_CONFIDENCE_CACHE", str(tmp_path))
    list(Reader(params).read(trials[:1]))
    (entry,) = (tmp_path / "readings").rglob("*.safetensors")
    with pytest.raises(SetupError, match="can't keep states in"):
        list(Reader(params, cache=entry).read(trials[:1]))


def test_a_changed_model_is_refused_or_read_anew(reader, trials, toy_model, tmp_path_factory):
    folder = shutil.copytree(toy_model, tmp_path_factory.mktemp("copy") / "model")
    fitted = reader(model=str(folder))
    assert fitted.layers == (1, 2, 3, 4) and fitted.params.revision
    assert reader(**fitted.params.model_dump()).params == fitted.params
    list(fitted.read(trials[:1]))
    broken = random_model(vocabulary=len(chat().tokenizer))
    broken.base_model.norm.weight.data[0] = np.inf
    broken.save_pretrained(folder)
    with pytest.raises(InputError, match="not the model that was asked for"):
        reader(**fitted.params.model_dump())
    with pytest.raises(InputError, match="not finite on run 'One-Book#0'"):
        list(reader(model=str(folder)).read(trials[:1]))


def test_the_parameters_need_no_torch():
    script = "import sys, agent_confidence.reading; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
