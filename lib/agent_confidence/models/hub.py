"""What can be known of a model without its weights or torch."""

import hashlib
import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from agent_confidence.digest import digest
from agent_confidence.errors import SetupError
from agent_confidence.params import Setting

_MODEL_FILES = {".safetensors", ".json", ".jinja"}


def config_file(setting: Setting) -> Path:
    local = Path(setting.model) / "config.json"
    if local.is_file():
        return local
    try:
        return Path(hf_hub_download(setting.model, "config.json", revision=setting.revision))
    except (OSError, ValueError) as error:
        raise SetupError(
            f"the model {setting.model!r} is not a folder with a config.json, and Hugging Face "
            f"doesn't give it ({type(error).__name__}). Check the name, revision and network."
        ) from error


def model_config(setting: Setting) -> dict[str, Any]:
    return json.loads(config_file(setting).read_bytes())


def model_revision(setting: Setting) -> str:
    """The commit that a hub model's revision names now, or a hash of a folder's files."""
    folder = config_file(setting).parent
    if folder != Path(setting.model):
        return folder.name
    hashes = {}
    for path in folder.iterdir():
        if path.suffix in _MODEL_FILES:
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(hashes)


def checkpoint_dtype(setting: Setting) -> str:
    config = model_config(setting)
    if (config.get("quantization_config") or {}).get("quant_method") == "awq":
        return "float16"  # The only dtype that AWQ's kernels all support.
    return config.get("dtype") or config.get("torch_dtype") or "float32"


def stored_layers(shares: list[float], depth: int) -> tuple[int, ...]:
    """The layers at these shares of a model's depth, and its last."""
    return tuple(sorted({int(share * depth + 0.5) for share in shares} | {depth}))
