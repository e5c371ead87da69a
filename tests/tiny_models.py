"""Real architectures at toy sizes with random weights, and the smallest trained model."""

from functools import cache

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from agent_confidence.models.chat import Chat
from agent_confidence.params import Setting

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
_NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=_NO_GPU)]


def setting(**values):
    base = {"model": SMALLEST, "env": "python", "tasks": "starter", "ask_self_report": False}
    return Setting(**base | values)


@cache
def chat():
    return Chat.load(setting())


def random_model(family="llama", vocabulary=300, **changes):
    """The same weights on every call."""
    sizes = {
        "vocab_size": vocabulary,
        "hidden_size": 48,
        "intermediate_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 2048,
        "initializer_range": 0.2,
    }
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **(sizes | changes)))
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "norm" in name:  # They start as no-ops, which hides mistakes.
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


@torch.no_grad()
def naive_pass(model, token_ids):
    """Every layer's residuals (positions, layers + 1, width) and every log-probability."""
    before_norm = []
    with model.base_model.norm.register_forward_pre_hook(lambda _, x: before_norm.append(x[0])):
        output = model(torch.tensor([token_ids], device=model.device), output_hidden_states=True)
    residuals = torch.stack([*output.hidden_states[:-1], *before_norm], dim=2)[0]
    return residuals.float().cpu().numpy(), output.logits[0].float().log_softmax(-1).cpu().numpy()
