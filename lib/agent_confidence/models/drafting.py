"""Guessing the next tokens by copying from earlier in the sequence.

Agents repeat themselves: names, assertions, whole attempts. A guess is fed together with the
latest token and kept only as far as the model picks the same, so it never changes the output.
"""

_MATCH_LENGTHS = (32, 16, 8, 4, 3, 2, 1)
_LONGEST_DRAFT = 16


def as_text(token_ids: list[int]) -> str:
    """A character for each token, so that `str.rfind` can search them."""
    return "".join(map(chr, token_ids))


def draft(sequence: str, least_chance: float) -> list[int]:
    """What followed the sequence's ending last time, for as long as it is likely to be right."""
    for matched in _MATCH_LENGTHS:
        start = sequence.rfind(sequence[-matched:], 0, -1)
        if start >= 0:
            break
    else:
        return []
    guesses: list[int] = []
    chance = 1.0
    for token in sequence[start + matched : start + matched + _LONGEST_DRAFT]:
        # A rule of thumb: a copy that has held for n tokens goes on with odds of n to 2.
        chance *= (matched + len(guesses)) / (matched + len(guesses) + 2)
        if chance < least_chance:
            break
        guesses.append(ord(token))
    return guesses
