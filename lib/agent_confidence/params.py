"""Typed, validated parameters. `docs/parameters.md` shows how a params file sets them."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    JsonValue,
    field_validator,
    model_validator,
)

from agent_confidence.episode import Record
from agent_confidence.workspace import locate

Count = Annotated[int, Field(ge=1, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Choice = Annotated[str, AfterValidator(str.lower)]

BUILT_IN_ENVS = ("bash", "sql", "python")
BUILT_IN_TASKS = ("intercode", "starter")
PAPER_PROMPT = "paper"
Study = Annotated[
    Literal["layers", "learning", "transfer", "live"], BeforeValidator(lambda v: str(v).lower())
]
_METHODS = ("logprob", "htc", "ltd", "arp", "fusion")
_CONTROLS = (
    "difficulty", "counts", "tfidf", "self_report", "shuffled", "combined", "combined_states",
)  # fmt: skip


class Parameters(Record):
    model_config = ConfigDict(allow_inf_nan=False, hide_input_in_errors=True)


class Limits(Parameters):
    """What one action may use."""

    seconds: Positive = 10
    """Time that an action or query computes or sleeps."""
    memory_mb: Count = 1024
    """Memory of a process."""
    processes: Count = 64
    """Processes and threads at once."""
    file_mb: Count = 32
    """Size of one file."""
    disk_mb: Count = 128
    """Size of all that an episode writes."""
    output_kb: Count = 1024
    """Output of an action that is kept for scoring."""
    rows: Count = 100_000
    """Rows of a query's result."""


class EnvParams(Parameters):
    """Which tasks there are, and where their actions run."""

    env: Choice
    """bash, sql or python. A Python file of one's own moves to `env_file`, and leaves its name."""
    tasks: str = "intercode"
    """`intercode`, `starter` (Python only), or the path of a task file."""
    sandbox: Choice = "bubblewrap" if sys.platform == "linux" else "docker"
    """Where Bash and Python run: bubblewrap or docker."""
    limits: Limits = Limits()
    """What one action may use."""
    show_schema: bool = False
    """Switch: a SQL task lists its database's tables and columns."""
    env_file: Path | None = None
    """The file that defines an environment of one's own. Unless told, it has the tasks too."""

    @model_validator(mode="before")
    @classmethod
    def _env_may_be_a_file(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if str(env := values.get("env")).lower().endswith(".py"):
            path = locate(str(env)).absolute()
            values = {**values, "env": path.stem, "env_file": path}
        if file := values.get("env_file"):
            if str(values.get("env")).lower() in BUILT_IN_ENVS:
                raise ValueError(f"{file} has the name of a built-in environment: rename it")
            return {"tasks": str(file), **values}
        return values


class Vllm(Parameters):
    """How to reach or start vLLM's OpenAI-compatible server."""

    url: HttpUrl | None = None
    """A running server. Without one, the rollouts start `vllm serve` and stop it afterwards."""
    executable: str = "vllm"
    """The `vllm` program to start: a name or a path."""
    arguments: list[str] = []
    """More arguments for `vllm serve`."""
    api_key_variable: str = "VLLM_API_KEY"
    """The environment variable that holds the API key, if the server needs one."""
    request_seconds: Positive = 300
    """Time-out of one request."""
    attempts: Count = 5
    """How often a request is tried before it counts as a harness fault."""
    startup_seconds: Positive = 1800
    """How long a started server may take to answer."""

    @field_validator("arguments")
    @classmethod
    def _arguments_hold_no_secret(cls, arguments: list[str]) -> list[str]:
        if any(word.replace("_", "-").startswith("--api-key") for word in arguments):
            raise ValueError("leave --api-key out: a server that is started gets a random key")
        return arguments

    @field_validator("url")
    @classmethod
    def _url_holds_no_secret(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password or url.query):
            raise ValueError("it would be recorded: put a key in the `api_key_variable` instead")
        return url


class Setting(EnvParams):
    """One model on one environment."""

    name: str = ""
    """The setting's folder and its name in tables. By default: the model's name and the env."""
    model: str = Field(min_length=1)
    """A Hugging Face model name, or a folder."""
    revision: str | None = None
    """The model's branch, tag or commit."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU, and the checkpoint's own on CUDA."""
    trust_remote_code: bool = False
    """Run the Python code that comes with the model. Only for a model whose authors you trust."""
    thinking: bool | None = None
    """Whether the model thinks before it replies. By default off, where that can be switched."""
    template_arguments: dict[str, JsonValue] = {}
    """More variables for the model's chat template."""

    n_tasks: Count | None = None
    """A seeded sample of this many valid tasks; all of them by default."""
    samples: Count = 1
    """Episodes for each task."""
    temperature: float = Field(default=0.0, ge=0, strict=True)
    """0 is greedy."""
    seed: Seed = 0
    """Seeds the choice of tasks and the sampling of tokens."""

    max_turns: Count = 10
    """Turns of an episode. The paper has 10."""
    max_new_tokens: Count = Field(default=512, ge=2)
    """Tokens of one reply."""
    max_observation_chars: Count = Field(default=2000, ge=40)
    """How much of an observation the model is shown. Scoring sees all of it."""
    max_context: Count = 8192
    """Tokens of a whole episode; the model's own limit applies too."""
    prompt: Path | None = None
    """A prompt file of one's own, or `paper`, in place of the environment's frozen one."""
    reply_start: str = ""
    """Words that each reply is started with. They are prompt, not generation."""
    end_on_repeat: bool = False
    """Switch: the same action twice in a row ends the episode, and is not run again."""
    no_action_submits: bool = False
    """Switch: a finished reply without an action counts as a submit."""
    ask_self_report: bool = True
    """After the episode, ask the model whether it succeeded and keep its probability of yes."""
    archive: bool = False
    """Also keep the episodes in small shards that quote no task, from which a run can resume."""

    monitor: Path | None = None
    """The folder of a saved probe, whose confidence is then recorded before each action."""
    stop_recall: float | None = Field(default=None, gt=0, lt=1, strict=True)
    """Stop doubtful episodes early, so as to keep this share of those that would succeed."""

    engine: Choice = "local"
    """What generates: local (transformers) or vllm."""
    vllm: Vllm = Vllm()
    """Options of the vllm engine."""
    batch_size: Count = 64
    """The most episodes in flight at once."""
    memory_gb: Positive | None = None
    """The local engine's budget for its KV cache; by default half of what is free."""

    layers: list[Annotated[float, Field(ge=0, le=1, strict=True)]] = [0.25, 0.5, 0.75, 1.0]
    """The depths at which states are stored, as shares of the model's. The last is always kept."""
    token_layers: list[Annotated[float, Field(ge=0, le=1, strict=True)]] = []
    """The depths, as shares again, at which every generated token's state is stored too."""
    verify_episodes: int = Field(default=8, ge=0, strict=True)
    """How many of the episodes whose states were captured live are replayed as a check."""

    methods: list[Choice] = Field(default=[*_METHODS, *_CONTROLS], min_length=1)
    """The methods and controls to evaluate."""
    method_files: list[Path] = []
    """Python files that each define one more method."""
    publish_states: bool = False
    """Also write a few pooled states among the features, for readers who have no model."""
    studies: list[Study] = ["layers", "learning", "transfer", "live"]
    """Heat maps, learning curves, transfer between environments, and the monitor's probes."""
    fold_seed: Seed = 0
    """Seeds the outer folds."""

    @property
    def template_changes(self) -> dict[str, JsonValue]:
        """How the chat template is used, where that is not the default."""
        return self.template_arguments | ({"thinking": True} if self.thinking else {})

    @model_validator(mode="before")
    @classmethod
    def _name_by_default(cls, values: Any) -> Any:
        if isinstance(values, dict) and not values.get("name"):
            model = Path(str(values.get("model", "model"))).name
            env = Path(str(values.get("env"))).stem
            name = re.sub(r"[^\w.-]+", "-", f"{model}-{env}", flags=re.ASCII)
            return {**values, "name": name.lower().lstrip("._-")}
        return values

    @field_validator("name")
    @classmethod
    def _name_suits_a_folder(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
            raise ValueError("use up to 100 letters, digits, '.', '_' and '-'")
        if name.lower() == "results":
            raise ValueError("'results' is the folder of the tables and figures")
        return name

    @field_validator("methods")
    @classmethod
    def _each_method_once(cls, methods: list[str]) -> list[str]:
        return list(dict.fromkeys(methods))

    @model_validator(mode="after")
    def _samples_differ(self) -> Self:
        if self.samples > 1 and self.temperature == 0:
            raise ValueError("samples above 1 need a temperature above 0, or all are the same")
        return self

    @model_validator(mode="after")
    def _token_states_are_kept_for_their_readers(self) -> Self:
        readers = [name for name in self.methods if name in ("attention", "hindsight")]
        if readers and not self.token_layers:
            raise ValueError(f"the method {readers[0]} needs `token_layers`, such as [0.75]")
        return self

    @model_validator(mode="after")
    def _monitor_has_what_it_needs(self) -> Self:
        if self.stop_recall and not self.monitor:
            raise ValueError("stop_recall needs a `monitor`: the folder of a saved probe")
        if self.monitor and self.engine == "vllm":
            raise ValueError("a monitor needs the local engine, since vLLM shows no hidden states")
        return self


class Cluster(Parameters):
    """Where Dask runs the settings. The workers need the same file system and installation."""

    kind: Literal["local", "scheduler", "slurm"]
    """Processes on this machine, an existing scheduler, or SLURM jobs."""
    workers: Count = 2
    """Processes or jobs to start; an existing scheduler brings its own."""
    address: str | None = None
    """The existing scheduler, such as tcp://head-node:8786."""
    slurm: dict[str, Any] = {}
    """Arguments of `dask_jobqueue.SLURMCluster`."""
    shards: Count = 1
    """Into how many parts each setting's episodes are split."""

    @model_validator(mode="after")
    def _address_goes_with_scheduler(self) -> Self:
        if (self.kind == "scheduler") != (self.address is not None):
            raise ValueError("`address` and `kind: scheduler` go together")
        return self


class Sweep(Parameters):
    """A whole params file."""

    settings: list[Setting] = Field(min_length=1)
    cluster: Cluster | None = None
    """Without one, the settings run here, one after another."""

    @field_validator("settings")
    @classmethod
    def _names_differ(cls, settings: list[Setting]) -> list[Setting]:
        names = [setting.name.lower() for setting in settings]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"two settings are named {repeated[0]!r}: give one a `name`")
        return settings
