from collections import Counter, OrderedDict, UserList, defaultdict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_confidence.envs.python.inside.values import fingerprint

LITERALS = [
    None, ..., True, False, 0, 1, -1, 1.0, -0.0, 0.5, 0.1, 1e999, 2**53 + 1, 2.0**53, 10**5000, 1j,
    1 + 0j, "", "a", "1", "0x1", "a','b", "None", b"a", [], (), {}, set(), [1], (1,), {1}, [[1]],
    ["a", "b"], ["a','b"], [1, 2], [2, 1], {1, 2}, {(1, 2)}, {1: 2}, {1: 2, 3: 4}, {3: 4, 1: 2},
    {"a": 1}, {"a": 1.0},
]  # fmt: skip
OTHERS = [
    float("nan"), Fraction(1, 2), Fraction(1, 10), Decimal("0.5"), Decimal("0.1"), Decimal("inf"),
    bytearray(b"a"), frozenset({1}), range(1, 2), deque([1]), UserList([1]), iter([1]),
    OrderedDict({3: 4, 1: 2}), defaultdict(int), namedtuple("P", "x")(1), {1: 2}.keys(),
    {1: 2}.items(), {1: 1}.values(), Counter("a"), object(), int,
]  # fmt: skip


def test_fingerprints_agree_with_pythons_equality():
    for value, literal in product(LITERALS + OTHERS, LITERALS):
        assert (fingerprint(value) == fingerprint(literal)) == (value == literal)


atoms = st.sampled_from([None, 0, False, 1, 1.0, "", ",", "'"])
nested = st.recursive(
    atoms | st.sets(atoms, max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(atoms, inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(nested, min_size=10, max_size=20))
def test_they_agree_on_nested_values_too(values):
    for a, b in product(values, repeat=2):
        assert (fingerprint(a) == fingerprint(b)) == (a == b)
