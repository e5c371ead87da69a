"""Generates for many episodes at once on the fast path, with continuous batching.

Each pass takes whatever is wanted just then, prompts and replies together, and an episode's cache
lasts from turn to turn.

It also drafts tokens (prompt lookup decoding). Agents repeat names, assertions and whole attempts,
so the next tokens can often be guessed by copying from earlier in the sequence. A draft is fed with
the latest token and kept only as far as the model chooses the same, so it never changes the output.
"""

from agent_confidence.models.fast.attention import KVCache
from agent_confidence.models.fast.decoder import FastDecoder, Feed
from agent_confidence.models.scheduling import Job, LocalConversation, LocalEngine, choice_for

_NEWCOMER_SHARE = 0.75  # New episodes may fill this much of the budget. Old ones need room to grow.
_GROWTH_TOKENS = 64  # A cache grows by this much at a time. Most replies are far below their limit.
_MIN_STEP_TOKENS = 8
# The fixed costs of a pass and of each sequence in it, in units of one more token in the pass. They
# were measured for an 8B model on two cores.
_PASS_COST = 12
_SEQUENCE_COST = 0.25
_DRAFT_MATCH_LENGTHS = (32, 16, 8, 4, 3, 2, 1)
_MAX_DRAFT_TOKENS = 16


class FastEngine(LocalEngine[FastDecoder]):
    """The local engine on the fast path."""

    def _work(self, conversations: list[LocalConversation]) -> bool:
        admitted = self._admit(conversations)
        if admitted:
            self._step(admitted)
        return bool(admitted)

    def _admit(self, conversations: list[LocalConversation]) -> list[tuple[LocalConversation, Job]]:
        """Return the jobs whose caches fit the budget. Older episodes take room from younger."""
        admitted: list[tuple[LocalConversation, Job]] = []
        reserved = sum(conversation.reserved for conversation in conversations)
        for index, conversation in enumerate(conversations):
            job = conversation.job
            if job is None:
                continue
            prefix = list(conversation.shared_prefix)
            if job.request.token_ids[:-1][: len(prefix)] != prefix:
                prefix = []
            if conversation.cache and conversation.cache.offset != len(prefix):
                reserved -= conversation.drop_cache()

            own_tokens = len(job.sequence) - len(prefix)
            if conversation.reserved < own_tokens:
                capacity = own_tokens + _GROWTH_TOKENS
                growth = capacity - conversation.reserved
                if conversation.cache:
                    # A cache grows by being copied, so both copies must fit in the budget.
                    for younger in reversed(conversations[index + 1 :]):
                        if reserved + capacity > self.budget_tokens:
                            reserved -= younger.drop_cache()
                    fits = reserved + capacity <= self.budget_tokens
                else:
                    fits = self._has_room_for_newcomer(conversations, job, reserved + growth)
                others_hold_room = reserved > conversation.reserved
                if others_hold_room and not fits:
                    continue
                conversation.cache = conversation.cache or self._decoder.new_cache(prefix)
                conversation.cache.resize(capacity)
                reserved += growth
            admitted.append((conversation, job))
        return admitted

    def _has_room_for_newcomer(
        self, conversations: list[LocalConversation], job: Job, reserved: int
    ) -> bool:
        """Return whether a new cache would leave all the caches enough room to grow.

        `reserved` is the number of tokens that the caches would hold, the new one included.
        """
        # Caches that begin together also grow together, however small they are now.
        holders = 1 + sum(conversation.cache is not None for conversation in conversations)
        each_fits_a_reply = holders * job.request.max_tokens <= self.budget_tokens
        is_within_share = reserved <= self.budget_tokens * _NEWCOMER_SHARE
        # The largest cache is copied when it next grows, and would evict a newcomer to make room.
        largest_cache = max(conversation.reserved for conversation in conversations)
        has_room_to_copy = reserved + largest_cache <= self.budget_tokens
        return each_fits_a_reply and is_within_share and has_room_to_copy

    def _step(self, admitted: list[tuple[LocalConversation, Job]]) -> None:
        """Make one pass. Each job gets a token of it, and the oldest get the spare ones."""
        admitted = admitted[: self._decoder.step_tokens]
        # A drafted token costs 1. If it is right, it saves its sequence's part of a later pass.
        min_chance = 1 / (1 + _SEQUENCE_COST + _PASS_COST / len(admitted))
        spare = self._decoder.step_tokens - len(admitted)
        caches = [conversation.cache for conversation, _ in admitted if conversation.cache]
        in_pass: list[LocalConversation] = []
        jobs: list[Job] = []
        feeds: list[Feed] = []
        for (conversation, job), cache in zip(admitted, caches, strict=True):
            if not cache.token_ids:
                if feeds and not spare:
                    continue
                # Tasks may share more than the prefix does: a schema, or all of a resampled task.
                cache.copy_from(caches, job.sequence[:-1])
            feed = _next_feed(job, cache, 1 + spare, min_chance)
            spare -= len(feed.token_ids) - 1
            in_pass.append(conversation)
            jobs.append(job)
            feeds.append(feed)

        found = self._decoder.step(feeds, choice_for(jobs, [len(feed.rows) for feed in feeds]))
        for conversation, feed, rows in zip(in_pass, feeds, found, strict=True):
            if feed.rows:
                drafted = [feed.token_ids[index] for index in feed.rows[1:]]
                conversation.advance(rows, drafted)

    def _shrink(self, conversations: list[LocalConversation]) -> bool:
        holders = [conversation for conversation in conversations if conversation.reserved]
        if len(holders) <= 1 and self._decoder.step_tokens <= _MIN_STEP_TOKENS:
            return False
        self._decoder.step_tokens = max(_MIN_STEP_TOKENS, self._decoder.step_tokens // 2)
        reserved = sum(conversation.reserved for conversation in holders)
        self.budget_tokens = min(self.budget_tokens, reserved // 2)
        for conversation in holders[max(1, len(holders) // 2) :]:
            conversation.drop_cache()
        return True


def _next_feed(job: Job, cache: KVCache, room: int, min_chance: float) -> Feed:
    """Return up to `room` tokens to feed: first those that the cache lacks, and then a draft."""
    cache.rewind_to(job.sequence[:-1])
    pending = job.sequence[cache.end :]
    if len(pending) > room:
        return Feed(cache, pending[:room])
    max_length = min(job.max_tokens_fed, cache.offset + cache.capacity)
    draft_room = min(room - len(pending), max_length - len(job.sequence))
    token_ids = pending + draft(job.characters, min_chance)[:draft_room]
    return Feed(cache, token_ids, rows=range(len(pending) - 1, len(token_ids)))


def draft(sequence: str, min_chance: float) -> list[int]:
    """Guess the next tokens: those that followed the sequence's ending when it last occurred.

    `sequence` has a character for each token, as `Job.characters` has. The guess stops where its
    chance of being right falls below `min_chance`.
    """
    for matched in _DRAFT_MATCH_LENGTHS:
        start = sequence.rfind(sequence[-matched:], 0, -1)
        if start >= 0:
            break
    else:
        return []
    guesses: list[int] = []
    chance = 1.0
    for token in sequence[start + matched : start + matched + _MAX_DRAFT_TOKENS]:
        # A rule of thumb: a copy that has held for n tokens goes on with odds of n to 2.
        held = matched + len(guesses)
        chance *= held / (held + 2)
        if chance < min_chance:
            break
        guesses.append(ord(token))
    return guesses
