import nbformat
import pandas as pd
import pytest

from agent_confidence import workspace
from agent_confidence.stages.run import STAGES
from sweep_process import command
from toy_sweep import write_params, written


@pytest.fixture(scope="module")
def swept(tmp_path_factory, toy_model):
    folder = tmp_path_factory.mktemp("sweep with spaces")
    (folder / "empty").mkdir()
    (folder / "empty/config.json").write_text('{"model_type": "llama"}')
    settings = [{"name": "broken", "model": "empty"}, {"name": "007", "reply_start": "🤔 "}]
    params = write_params(folder, toy_model, settings)
    return params, folder / "out", command("run", params, "--out", folder / "out")


def test_a_failed_setting_is_reported_briefly_and_the_others_go_on(swept):
    _, out, result = swept
    assert result.returncode == 1
    assert "broken: failed in 01_rollouts: " in result.stderr
    assert "Traceback" not in result.stderr
    assert (out / "broken/notebooks/01_rollouts.unfinished.ipynb").exists()
    table = pd.read_csv(out / "results/table.csv", dtype={"setting": str})
    assert " ".join(table.columns) == "setting model env split method n auroc brier ece"
    assert list(table["method"]) == ["logprob", "htc", "ltd", "arp"] * 2
    assert list(table["split"].unique()) == ["stratified", "grouped"]
    assert (set(table["setting"]), set(table["n"])) == ({"007"}, {24})
    assert f"{table['auroc'][3]:.3f}" in result.stdout
    assert str(out / "results/figures") in result.stdout
    assert (out / "results/figures/methods.pdf").exists()


def test_the_executed_notebooks_are_kept(swept):
    _, out, _ = swept
    copies = [out / f"007/notebooks/{stage}.ipynb" for stage in STAGES]
    for copy in [*copies, out / "results/06_results.ipynb"]:
        notebook = nbformat.read(copy, as_version=4)
        assert notebook.metadata.papermill.parameters.out == str(out)
        assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")


def test_finished_work_is_skipped(swept):
    params, out, first = swept
    before = written(out, "[!.]*/**/[!.]*")
    again = command("run", params, "--out", out, "--only", "007")
    assert (again.returncode, again.stdout) == (0, first.stdout)
    assert written(out, "[!.]*/**/[!.]*") == before


def test_a_dry_run_lists_the_work_and_what_is_missing_and_writes_nothing(swept):
    params, out, _ = swept
    before = written(out)
    result = command("run", params, "--out", out, "--dry-run")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "broken local about 24 2 from 01_rollouts" in lines
    assert "007 local about 24 2 nothing" in lines
    assert any(line.startswith("missing model") and "empty" in line for line in lines)
    assert (result.returncode, written(out)) == (1, before)


def test_a_mistake_in_the_last_setting_is_refused_before_any_work(tmp_path, toy_model):
    params = write_params(tmp_path, toy_model, [{}, {"name": "second", "n_task": 5}])
    result = command("run", params, "--out", tmp_path / "out")
    assert result.returncode == 2
    assert all(part in result.stderr for part in ("params.yaml, setting 2", "n_tasks"))
    assert not (tmp_path / "out").exists()


NOTEBOOKS = [*workspace.NOTEBOOKS.glob("0*.ipynb"), *workspace.NOTEBOOKS.glob("explore/*.ipynb")]


@pytest.mark.parametrize("path", sorted(NOTEBOOKS), ids=lambda p: p.stem)
def test_a_notebook_has_parameters_prose_and_only_short_calls(path):
    cells = nbformat.read(path, as_version=4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    assert cells[0].cell_type == "markdown" and code[0].metadata.tags == ["parameters"]
    assert max(len(cell.source.splitlines()) for cell in code) <= 12
    assert any(cell.outputs and "tags" not in cell.metadata for cell in code), "nothing to compare"
    assert str(workspace.ROOT) not in path.read_text()
