"""The local engine: continuous batching on a transformers model, with states captured live.

Episodes call `generate` on their own threads. One thread of the engine's makes a forward pass
after another over whatever is wanted just then, prompts and replies together.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch

from agent_confidence.errors import HarnessFault
from agent_confidence.models.cache import KVCache
from agent_confidence.models.chat import Chat
from agent_confidence.models.decoder import Decoder, Feed, is_out_of_memory
from agent_confidence.models.engine import Generation, Request
from agent_confidence.models.job import Job
from agent_confidence.models.loading import free_bytes
from agent_confidence.params import Setting

_NEWCOMER_SHARE = 0.75  # Of the budget: the rest is left for episodes under way to grow into.
_SMALLEST_STEP = 8
# On two cores a pass costs about as much as 24 more tokens in it, and each sequence's attention
# as half a token. A drafted token is fed when its chance of saving that outweighs its own cost.
_PASS_COST, _SEQUENCE_COST = 24, 0.5


@dataclass(eq=False)
class LocalConversation:
    engine: "LocalEngine"
    shared_prefix: Sequence[int]
    cache: KVCache | None = None
    job: Job | None = None
    closed: bool = False

    @property
    def reserved(self) -> int:
        return self.cache.capacity if self.cache else 0

    def generate(self, request: Request) -> Generation:
        return self.engine.submit(self, request).result.result()

    def close(self) -> None:
        self.closed = True
        self.engine.wake()


class LocalEngine:
    def __init__(self, setting: Setting, chat: Chat, decoder: Decoder | None = None) -> None:
        self._chat = chat
        self._decoder = decoder or Decoder.load(setting)
        self.context_limit = self._decoder.context_limit
        budget = setting.memory_gb * 2**30 if setting.memory_gb else free_bytes() / 2
        self.budget_tokens = int(budget / self._decoder.bytes_per_token)
        """How many tokens the caches may hold together. One episode alone may exceed it."""
        self._step_tokens = self._decoder.step_tokens
        self._conversations: list[LocalConversation] = []  # Oldest first.
        self._changed = threading.Condition()
        self._closed = self._may_have_work = False
        self._thread = threading.Thread(target=self._serve, name="local-engine", daemon=True)
        self._thread.start()

    def converse(self, shared_prefix: Sequence[int] = ()) -> LocalConversation:
        conversation = LocalConversation(self, shared_prefix)
        with self._changed:
            self._conversations.append(conversation)
        return conversation

    def submit(self, conversation: LocalConversation, request: Request) -> Job:
        job = Job(request, self._chat)
        with self._changed:
            if self._closed:
                raise HarnessFault("the engine was closed")
            conversation.job = job
            self.wake()
        return job

    def wake(self) -> None:
        with self._changed:
            self._may_have_work = True
            self._changed.notify()

    def versions(self) -> dict[str, str]:
        return {}

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self.wake()
        self._thread.join()
        self._fail(self._conversations, HarnessFault("the engine was closed"))
        self._conversations.clear()

    def _serve(self) -> None:
        while (conversations := self._wait_for_work()) is not None:
            try:
                if not (admitted := self._admit(conversations)):
                    continue
                self._step(admitted)
            except Exception as error:
                if not (is_out_of_memory(error) and self._shrink(conversations)):
                    fault = HarnessFault(f"the model failed: {type(error).__name__}: {error}")
                    fault.__cause__ = error
                    self._fail(conversations, fault)
            self.wake()

    def _wait_for_work(self) -> list[LocalConversation] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._may_have_work)
            self._may_have_work = False
            self._conversations = [c for c in self._conversations if c.job or not c.closed]
            return None if self._closed else list(self._conversations)

    def _admit(self, conversations: list[LocalConversation]) -> list[tuple[LocalConversation, Job]]:
        """The jobs whose caches fit the budget. Older episodes take room from younger ones."""
        admitted: list[tuple[LocalConversation, Job]] = []
        reserved = sum(conversation.reserved for conversation in conversations)
        for age, conversation in enumerate(conversations):
            if (job := conversation.job) is None:
                continue
            prefix = list(conversation.shared_prefix)
            if job.request.token_ids[:-1][: len(prefix)] != prefix:
                prefix = []
            if conversation.cache and conversation.cache.offset != len(prefix):
                reserved -= conversation.reserved
                conversation.cache = None
            growth = job.longest - len(prefix) - conversation.reserved
            if growth > 0:
                limit = self.budget_tokens * (1 if conversation.cache else _NEWCOMER_SHARE)
                for younger in reversed(conversations[age + 1 :] if conversation.cache else []):
                    if reserved + growth > limit:
                        reserved -= younger.reserved
                        younger.cache = None
                if reserved + growth > limit and reserved > conversation.reserved:
                    continue
                conversation.cache = conversation.cache or self._decoder.new_cache(prefix)
                conversation.cache.resize(job.longest - len(prefix))
                reserved += growth
            admitted.append((conversation, job))
        return admitted

    def _step(self, admitted: list[tuple[LocalConversation, Job]]) -> None:
        admitted = admitted[: self._step_tokens]
        least_chance = 1 / (1 + _SEQUENCE_COST + _PASS_COST / len(admitted))
        spare = self._step_tokens - len(admitted)
        caches = [conversation.cache for conversation, _ in admitted if conversation.cache]
        fed: list[tuple[LocalConversation, Job, Feed]] = []
        for (conversation, job), cache in zip(admitted, caches, strict=True):
            if not cache.token_ids:
                if fed and not spare:
                    continue
                # Tasks may share more than the prefix does: a schema, or all of a resampled task.
                cache.copy_from(caches, job.sequence[:-1])
            feed = job.next_feed(cache, 1 + spare, least_chance)
            fed.append((conversation, job, feed))
            spare -= len(feed.token_ids) - 1
        feeds = [feed for *_, feed in fed]
        states, trace = self._decoder.step(feeds)
        if not len(states):
            return
        logprobs = self._decoder.log_probabilities(states)
        ends = accumulate(len(feed.read) for feed in feeds)
        for (conversation, job, feed), end in zip(fed, ends, strict=True):
            if feed.read:
                rows = slice(end - len(feed.read), end)
                job.advance(feed, logprobs[rows], trace[rows])
            if generation := job.generation():
                conversation.job = None
                job.result.set_result(generation)

    def _shrink(self, conversations: list[LocalConversation]) -> bool:
        """After running out of memory, halve the batch. False when there is nothing to give up."""
        holders = [conversation for conversation in conversations if conversation.reserved]
        if len(holders) <= 1 and self._step_tokens <= _SMALLEST_STEP:
            return False
        self._step_tokens = max(_SMALLEST_STEP, self._step_tokens // 2)
        self.budget_tokens = min(self.budget_tokens, sum(c.reserved for c in holders) // 2)
        for conversation in holders[max(1, len(holders) // 2) :]:
            conversation.cache = None  # Its job keeps its tokens, and feeds them again later.
        torch.cuda.empty_cache()
        return True

    def _fail(self, conversations: list[LocalConversation], fault: HarnessFault) -> None:
        for conversation in conversations:
            if job := conversation.job:
                conversation.job = conversation.cache = None
                job.result.set_exception(fault)
