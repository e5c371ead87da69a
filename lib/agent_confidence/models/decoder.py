"""One forward pass over many sequences at once: the step that generation and replay share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from agent_confidence.models.attention import IMPLEMENTATION, RaggedBatch
from agent_confidence.models.cache import KVCache
from agent_confidence.models.capture import ResidualTap
from agent_confidence.models.engine import Trace
from agent_confidence.models.hub import stored_layers
from agent_confidence.models.loading import load_model
from agent_confidence.models.packed_linear import pack_linear_layers
from agent_confidence.params import Setting


@dataclass(frozen=True)
class Feed:
    """Tokens to append to a cache that has room for them."""

    cache: KVCache
    token_ids: Sequence[int]
    read: Sequence[int] = ()
    """The indices, in `token_ids`, of those whose states and predictions are wanted."""


class Decoder:
    """Drives a transformers model, which it takes over: its attention and weights are changed."""

    def __init__(self, model: Any, layer_shares: list[float]) -> None:
        config = model.config
        self.model = model
        self.device: torch.device = model.device
        self.layers = stored_layers(layer_shares, config.num_hidden_layers)
        self.context_limit = context_limit(config)
        self.step_tokens = 512 if self.device.type == "cpu" else 4096
        """The most tokens for one pass: enough to keep the device busy."""

        heads, width = config.num_key_value_heads, model.base_model.layers[0].self_attn.head_dim
        self._heads_per_key = config.num_attention_heads // heads
        shape = (config.num_hidden_layers, 2, heads, 0, width)
        self._empty = torch.empty(shape, dtype=model.dtype, device=self.device)
        self.bytes_per_token: int = shape[0] * 2 * heads * width * self._empty.element_size()
        self._prefixes: dict[tuple[int, ...], KVCache] = {}
        model.set_attn_implementation(IMPLEMENTATION)
        pack_linear_layers(model)

    @classmethod
    def load(cls, setting: Setting) -> Self:
        return cls(load_model(setting), setting.layers)

    def new_cache(self, shared_prefix: Sequence[int] = ()) -> KVCache:
        """A cache that starts after a prefix, which is computed the first time it is asked for."""
        key = tuple(shared_prefix)
        if key and key not in self._prefixes:
            prefix = KVCache(self._empty)
            prefix.resize(len(key))
            for start in range(0, len(key), self.step_tokens):
                self.step([Feed(prefix, key[start : start + self.step_tokens])])
            self._prefixes[key] = prefix
        return KVCache(self._empty, self._prefixes.get(key))

    @torch.inference_mode()
    def step(self, feeds: Sequence[Feed]) -> tuple[Tensor, Trace]:
        """Feed every cache. Gives the normed last states, and the trace, of the tokens read.

        A step that fails leaves the caches as they were.
        """
        token_ids: list[int] = []
        positions: list[int] = []
        read: list[int] = []
        for feed in feeds:
            read += [len(token_ids) + index for index in feed.read]
            positions += range(feed.cache.end, feed.cache.end + len(feed.token_ids))
            token_ids += feed.token_ids
        ragged = RaggedBatch([(f.cache, len(f.token_ids)) for f in feeds], self._heads_per_key)
        rows = torch.tensor(read, dtype=torch.long, device=self.device)
        tap = ResidualTap(self.layers, rows)
        with tap.attached(self.model.base_model.layers):
            output = self.model.base_model(
                input_ids=torch.tensor([token_ids], device=self.device),
                position_ids=torch.tensor([positions], device=self.device),
                use_cache=False,
                ragged=ragged,
            )
        result = output.last_hidden_state[0, rows], tap.trace()
        for feed in feeds:
            feed.cache.token_ids += feed.token_ids
        return result

    @torch.inference_mode()
    def log_probabilities(self, normed_states: Tensor) -> Tensor:
        """(rows, vocabulary), in float32."""
        return self.model.lm_head(normed_states).float().log_softmax(-1)


def context_limit(config: Any) -> int:
    """The most tokens that a decoder can attend to, by the model's transformers config."""
    # Within its window, sliding attention is plain attention.
    window = getattr(config, "sliding_window", None) or config.max_position_embeddings
    return min(config.max_position_embeddings, window)


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU's allocator raises a plain RuntimeError.
    refused = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return refused or isinstance(error, torch.OutOfMemoryError | MemoryError)
