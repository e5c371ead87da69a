"""The one place that reads users' files: YAML, JSON and JSON Lines, with errors that say where."""

import difflib
import json
import re
import reprlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from agent_confidence.errors import InputError

MAX_MEGABYTES = 64
MAX_DEPTH = 32
MAX_YAML_VALUES = 500_000
"""With every alias written out."""
MAX_PROBLEMS_SHOWN = 3

ModelT = TypeVar("ModelT", bound=BaseModel)


def read_yaml(path: Path | str) -> Any:
    """The value in a YAML file; None if the file is empty."""
    return _parse_yaml(read_text(path), path)[1]


def read_records(path: Path | str) -> list[tuple[str, dict[str, Any]]]:
    """Each record and its place ("line 3"), from a YAML list, a JSON array or JSON Lines."""
    text = read_text(path)
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        node, items = _parse_yaml(text, path)
        if items is None:
            return []
        if not isinstance(items, list):
            raise InputError(f"{path}: expected a list, with '- ' before each record")
        places = [f"line {child.start_mark.line + 1}" for child in node.value]
        records = list(zip(places, items, strict=True))
    elif text.lstrip().startswith("["):
        records = [(f"entry {n}", item) for n, item in enumerate(parse_json(text, path), 1)]
    else:
        lines = enumerate(text.split("\n"), 1)  # splitlines() would also cut at U+2028 in a string
        records = [(f"line {n}", parse_json(line, path, n)) for n, line in lines if line.strip()]
    for place, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}, {place}: expected named fields, got {reprlib.repr(record)}")
    return records


def validate(model: type[ModelT], data: Any, where: str) -> ModelT:
    """`data` as a `model`, or an `InputError` that starts with `where`: the file and place."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A mistyped key comes first, as it is the cause of the missing one.
        found = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        problems = [_describe(model, problem) for problem in found[:MAX_PROBLEMS_SHOWN]]
        if len(found) > len(problems):
            problems.append(f"and {len(found) - len(problems)} more")
        raise InputError(f"{where}: {'; '.join(problems)}") from None


def _describe(model: type[BaseModel], problem: Any) -> str:
    location, kind = problem["loc"], problem["type"]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    field = field.removeprefix(".")[:200]
    if kind == "extra_forbidden":
        known = _fields_at(model, location[:-1])
        close = difflib.get_close_matches(str(location[-1])[:200].lower(), known, n=1)
        hint = f"did you mean `{close[0]}`?" if close else f"known: {', '.join(known)}"
        return f"unknown field `{field}` ({hint})"
    if kind == "missing":
        return f"`{field}` is missing"
    if kind == "value_error":
        cause = str(problem["ctx"]["error"])
    else:
        message = "Expected named fields" if kind == "model_type" else problem["msg"]
        cause = f"{message[0].lower()}{message[1:]}, got {reprlib.repr(problem['input'])}"
        if kind == "string_type" and problem["input"] is not None:
            cause += " (text may need quotes)"
    return f"`{field}`: {cause}" if field else cause


def _fields_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = next(_models_in(model.model_fields[part].annotation), model)
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def read_text(path: Path | str) -> str:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MAX_MEGABYTES * 2**20 + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_MEGABYTES * 2**20:
        raise InputError(f"{path}: the file is larger than the limit of {MAX_MEGABYTES} MB")
    return text


def parse_json(text: str, path: Path | str, line: int | None = None) -> Any:
    where = f"{path}, line {line}" if line else str(path)
    too_deep = InputError(f"{where}: nested more than {MAX_DEPTH} levels deep")
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        hint = " (JSON Lines has one whole record a line)" if line else ""
        raise InputError(
            f"{path}, line {line or error.lineno}, column {error.colno}: "
            f"not valid JSON at {text[error.pos : error.pos + 20]!r}: {error.msg}{hint}"
        ) from None
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return value
    raise too_deep


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {reprlib.repr(key)} is given twice")
    return mapping


class _Loader(yaml.CSafeLoader):
    """Reads values much as YAML 1.2 does: `1e-4` is a number; `1:11`, `007`, `no` are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"({_pattern})\Z"), None)


def _parse_yaml(text: str, path: Path | str) -> tuple[Any, Any]:
    """The document's root node, which knows its lines, and its value."""
    try:
        _check_yaml(text)
        loader = _Loader(text)
        node = loader.get_single_node()
        return node, node and loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{path}{line}: not valid YAML: {cause}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # The last three come from a value that doesn't suit its tag, such as `!!bool maybe`.
        raise InputError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None


class _Extent:
    """The size of a YAML value with its aliases written out."""

    def __init__(self, event: Any = None) -> None:
        self.anchor = getattr(event, "anchor", None)
        self.keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
        self.children = 0
        self.values = 1
        self.characters = len(getattr(event, "value", ""))
        self.depth = 1


def _check_yaml(text: str) -> None:
    """Refuse repeated keys and whatever is past the limits, before anything is built."""
    parents = [_Extent()]
    anchors: dict[str | None, _Extent] = {}
    for event in yaml.parse(text, _Loader):
        problem = None
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append(_Extent(event))
            if len(parents) - 1 > MAX_DEPTH:
                problem = f"nested more than {MAX_DEPTH} levels deep"
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor in anchors:
                problem = _add(parents[-1], anchors[event.anchor], event)
            else:
                problem = f"the alias *{event.anchor} names no value that ends before it"
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionEndEvent):
            child = _Extent(event) if isinstance(event, yaml.ScalarEvent) else parents.pop()
            anchors[child.anchor] = child
            problem = _add(parents[-1], child, event)
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def _add(parent: _Extent, child: _Extent, event: Any) -> str | None:
    """Count a finished value in its parent, and say what is wrong, if anything."""
    if parent.keys is not None and parent.children % 2 == 0 and isinstance(event, yaml.ScalarEvent):
        if event.value in parent.keys:
            return f"the key {reprlib.repr(event.value)} is given twice"
        parent.keys.add(event.value)
    parent.children += 1
    parent.values += child.values
    parent.characters += child.characters
    parent.depth = max(parent.depth, child.depth + 1)
    if child.depth > MAX_DEPTH:
        return f"nested more than {MAX_DEPTH} levels deep"
    if parent.values > MAX_YAML_VALUES or parent.characters > MAX_MEGABYTES * 2**20:
        return f"more than {MAX_YAML_VALUES:,} values or {MAX_MEGABYTES} MB, counting aliases"
    return None
