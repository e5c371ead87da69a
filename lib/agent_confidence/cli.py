"""The command line. Each command imports what it needs, so that `--help` is quick."""

import json
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from tqdm import tqdm

from agent_confidence.errors import AgentConfidenceError, InputError
from agent_confidence.params import EnvParams

if TYPE_CHECKING:
    from agent_confidence.doctor import Check

DEMO_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_SANDBOX = EnvParams.model_fields["sandbox"].default

app = typer.Typer(
    help="Does an LLM agent know whether it succeeded?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Sandbox = Annotated[str, typer.Option(help="Where Bash and Python run: bubblewrap or docker.")]
Runs = Annotated[list[Path], typer.Argument(help="Log files, or folders of them.")]
Labels = Annotated[
    Path | None, typer.Option(help="A CSV of ids and labels, in place of the logs'.")
]
LogFormat = Annotated[
    str | None, typer.Option("--format", help="The logs' format; by default it is recognised.")
]
Sample = Annotated[int | None, typer.Option(min=1, help="Use a seeded sample of this many runs.")]
MethodName = Annotated[str | None, typer.Option(help="Whose confidence; by default fusion's.")]


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Status 2 for wrong input, 1 for other failures, 130 for an interruption; no traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = lambda message, *_: tqdm.write(f"note: {message}", sys.stderr)
    try:
        yield
    except BrokenPipeError:
        raise
    except (AgentConfidenceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        print("\nStopped. Finished work is kept.", file=sys.stderr)
        raise typer.Exit(130) from None


@app.command()
def run(
    params: Annotated[str, typer.Argument(help="A YAML file, or demo, cpu or paper.")],
    out: Annotated[
        Path | None, typer.Option(help="The output folder; by default outputs/NAME.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Work on this setting alone. May be repeated.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the work and check what it needs.")
    ] = False,
) -> None:
    """Execute the notebooks for every setting in a params file, skipping finished work."""
    # Where JupyterLab has brought it, jsonschema would compile this grammar, for five seconds, to
    # check a format that notebooks don't use.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    with _plain_errors():
        succeeded = (_dry_run if dry_run else _sweep)(params, out, only or [])
    raise typer.Exit(0 if succeeded else 1)


def _sweep(params: str, out: Path | None, only: list[str]) -> bool:
    from agent_confidence.stages import results
    from agent_confidence.sweep import run_sweep

    result = run_sweep(params, out, only)
    if results.is_current(result.runs):
        folder = result.runs[0].out / "results"
        for name in ("table2.txt", "table1.txt", "evidence/grouped.txt"):
            if (table := folder / name).exists():
                print("\n" + table.read_text(encoding="utf-8"), end="")
        print(f"\nTables: {folder}")
        if any(folder.glob("figures/*")):
            print(f"Figures: {folder / 'figures'}")
    if result.failures:
        print(f"\nFailed: {', '.join(result.failures)}", file=sys.stderr)
    return not result.failures


def _dry_run(params: str, out: Path | None, only: list[str]) -> bool:
    from agent_confidence.sweep.dry_run import check_needs, list_work
    from agent_confidence.sweep.runner import plan

    sweep, runs = plan(params, out, only)
    runs = [run for run in runs if not only or run.setting.name in only]
    print(f"Output folder: {runs[0].out}\n\n{list_work(runs).to_string(index=False)}\n")
    return _show(check_needs(sweep, runs))


@app.command()
def grade(
    cases: Annotated[Path, typer.Argument(help='JSON Lines of {"task", "actions"}.')],
    env: Annotated[str, typer.Option(help="bash, sql or python.")],
    tasks: Annotated[str, typer.Option(help="intercode, starter, or a task file.")] = "intercode",
    sandbox: Sandbox = DEFAULT_SANDBOX,
) -> None:
    """Run recorded actions, and print a line of {"task", "reward", "success"} for each case."""
    from agent_confidence import grade as grading

    faults = 0
    with _plain_errors():
        for line in grading.grade(EnvParams(env=env, tasks=tasks, sandbox=sandbox), cases):
            print(json.dumps(line), flush=True)
            faults += line["reward"] is None
    if faults:
        print(f"error: {faults} cases could not be graded; see their `fault`", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def fit(
    runs: Runs,
    model: Annotated[str, typer.Option(help="The open model that reads the runs: name or folder.")],
    out: Annotated[Path, typer.Option(help="The folder for the probes and their tables.")],
    labels: Labels = None,
    log_format: LogFormat = None,
    sample: Sample = None,
    revision: Annotated[str | None, typer.Option(help="The model's branch, tag or commit.")] = None,
    dtype: Annotated[str, typer.Option(help="auto, float32, bfloat16 or float16.")] = "auto",
    max_context: Annotated[int, typer.Option(help="The most tokens read at once.")] = 8192,
) -> None:
    """Fit probes on labelled runs, and print how good they are beside the controls."""
    from agent_confidence import own_runs

    reading = {"revision": revision, "dtype": dtype, "max_context": max_context}
    with _plain_errors():
        print(own_runs.fit(runs, model, out, labels, log_format, sample, **reading))
    print(f"Probes, tables and figures: {out}")


@app.command()
def score(
    runs: Runs,
    probe: Annotated[Path, typer.Option(help="The folder that `fit` wrote.")],
    method: MethodName = None,
    log_format: LogFormat = None,
    sample: Sample = None,
    by_turn: Annotated[
        bool, typer.Option("--by-turn", help="Add the live confidence at each turn.")
    ] = False,
) -> None:
    """Print a line of {"id", "confidence"} for each run."""
    from tqdm import tqdm

    from agent_confidence import own_runs

    with _plain_errors():
        for line in own_runs.score(runs, probe, method, log_format, sample, by_turn):
            with tqdm.external_write_mode():  # Or the progress bar would share its line.
                print(json.dumps(line), flush=True)


@app.command()
def view(
    runs: Annotated[
        list[Path],
        typer.Argument(help="Logs, with --probe; or the folder of a fit or of a sweep's setting."),
    ],
    probe: Annotated[Path | None, typer.Option(help="The probe that scores the logs.")] = None,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("episodes.html"),
    method: MethodName = None,
    labels: Labels = None,
    log_format: LogFormat = None,
    sample: Sample = None,
) -> None:
    """Write one self-contained HTML page of episodes and their confidence."""
    from agent_confidence import own_runs

    with _plain_errors():
        if out.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{out}: the page's name must end in .html")
        print(own_runs.view(runs, probe, method, labels, log_format, sample).save(out))


@app.command()
def doctor(
    model: Annotated[str, typer.Option(help="A model's name or folder.")] = DEMO_MODEL,
    sandbox: Sandbox = DEFAULT_SANDBOX,
) -> None:
    """Check the sandbox, MySQL, the data, the model and the GPU, and say how to mend them."""
    from agent_confidence.doctor import run_checks

    with _plain_errors():
        healthy = _show(run_checks(model, sandbox))
    raise typer.Exit(0 if healthy else 1)


def _show(checks: Iterable["Check"]) -> bool:
    healthy = True
    for check in checks:
        print(f"{check.state:8}{check.name:9}{check.found}", flush=True)
        if check.mend:
            print(" " * 17 + check.mend)
        healthy &= check.state != "missing"
    return healthy
