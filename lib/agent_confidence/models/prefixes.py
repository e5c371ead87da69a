"""What token sequences have in common at their start."""

from collections.abc import Iterable, Sequence
from functools import reduce


def matching_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (
        i for i, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]
    )
    return next(differences, min(len(first), len(second)))


def common_prefix(sequences: Iterable[list[int]]) -> list[int]:
    return reduce(lambda common, other: common[: matching_length(common, other)], sequences)
