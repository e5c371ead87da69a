"""Loading a transformers model onto the best device there is."""

from importlib.util import find_spec

import psutil
import torch
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging

from agent_confidence.errors import SetupError
from agent_confidence.models.hub import checkpoint_dtype, model_config
from agent_confidence.params import Setting

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
"""The model types whose attention `attention.py` is tested to reproduce."""


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def dtype_name(setting: Setting) -> str:
    """The dtype that transformers runs this setting's model in, on this machine."""
    if setting.dtype != "auto":
        return setting.dtype
    # On a CPU without instructions for it, half precision is ten times slower than float32.
    return checkpoint_dtype(setting) if device().type == "cuda" else "float32"


def free_bytes() -> int:
    if device().type == "cuda":
        return torch.cuda.mem_get_info()[0]
    return psutil.virtual_memory().available


def check_runnable(setting: Setting) -> None:
    """Refuse, from its config alone, a model that can't be run here."""
    config = model_config(setting)
    if (family := config.get("model_type")) not in FAMILIES:
        raise SetupError(
            f"{setting.model} is of the family {family!r}; supported are {', '.join(FAMILIES)}"
        )
    if (config.get("quantization_config") or {}).get("quant_method") == "awq":
        if device().type != "cuda":
            raise SetupError(f"{setting.model} is quantised with AWQ, which needs a CUDA GPU")
        if not (find_spec("gptqmodel") and find_spec("accelerate")):
            raise SetupError(
                f"{setting.model} is quantised with AWQ: use environment-gpu.yml, "
                "or install this package's `awq` extra"
            )


def load_model(setting: Setting) -> PreTrainedModel:
    check_runnable(setting)
    logging.disable_progress_bar()
    quantised = "quantization_config" in model_config(setting)
    model = AutoModelForCausalLM.from_pretrained(
        setting.model,
        revision=setting.revision,
        dtype=getattr(torch, dtype_name(setting)),
        use_safetensors=True,
        # Quantised weights can't be moved after loading; placing them needs accelerate.
        device_map=device().type if quantised else None,
    )
    return model.eval() if quantised else model.to(device()).eval()
