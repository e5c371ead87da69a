"""Stable hashes, for fingerprints and for seeds that don't depend on the order of work."""

import hashlib
import json


def digest(*parts: object) -> str:
    """16 hex digits that identify JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derived_seed(*parts: object) -> int:
    return int(digest(*parts), 16) % 2**31
