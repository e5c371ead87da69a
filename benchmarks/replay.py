"""States from stored episodes, beside a forward pass a turn and the matrix-product rate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from agent_confidence.episode import Episode
from agent_confidence.models.chat import Chat
from agent_confidence.models.decoder import Decoder
from agent_confidence.models.loading import load_model
from agent_confidence.models.local import LocalEngine
from agent_confidence.models.prefixes import common_prefix
from agent_confidence.models.replay import replay
from harness import report, timed
from plain_transformers import forward_pass
from workload import SETTING, describe, run_episodes


def matrix_product_rate(model: Any, size: int = 2048, products: int = 12) -> float:
    """Operations a second in a run of large square products, in the model's dtype."""
    matrix = torch.randn(size, size).to(model.device, model.dtype)
    result = matrix @ matrix
    seconds, _ = timed(
        lambda: [torch.mm(matrix, matrix, out=result) for _ in range(products)][-1][0, 0].item()
    )
    return 2 * size**3 * products / seconds


def operations(model: Any, episodes: Sequence[Episode], prefix: int) -> int:
    """Those of the matrix products that replay must make. The shared prefix counts once."""
    config = model.config
    positions = [
        *range(prefix),
        *(p for e in episodes for p in range(prefix, len(e.token_ids) - 1)),
    ]
    weights = sum(p.numel() for p in model.base_model.layers.parameters() if p.dim() == 2)
    attention = 2 * config.num_hidden_layers * config.hidden_size * sum(p + 1 for p in positions)
    logits = describe(list(episodes))["generated"] * config.hidden_size * config.vocab_size
    return 2 * (weights * len(positions) + attention + logits)


def main() -> None:
    chat, model = Chat.load(SETTING), load_model(SETTING)
    episodes = run_episodes(LocalEngine(SETTING, chat), chat)
    prefix = common_prefix(e.token_ids[: e.turns[0].start - 1] for e in episodes)
    decoder = Decoder.load(SETTING)
    before = matrix_product_rate(model)
    seconds, ours = timed(lambda: list(replay(decoder, episodes, prefix)))
    rate = (before + matrix_product_rate(model)) / 2
    baseline, theirs = timed(
        lambda: [forward_pass(model, e.token_ids, [turn]) for e in episodes for turn in e.turns]
    )
    gaps = np.concatenate([r.logprobs for r in ours]) - np.concatenate([t[1] for t in theirs])
    report(
        "replay",
        seconds,
        baseline,
        matrix_gflops=round(rate / 1e9),
        share_of_matrix_rate=round(operations(model, episodes, len(prefix)) / seconds / rate, 3),
        largest_logprob_gap=float(f"{np.abs(gaps).max():.2g}"),
        **describe(episodes),
    )


if __name__ == "__main__":
    main()
