"""Generation on vLLM's OpenAI-compatible server. Nothing here imports vLLM or torch."""

from agent_confidence.models.vllm.engine import VllmEngine, check_vllm

__all__ = ["VllmEngine", "check_vllm"]
