"""Matching the names that a client sent to the declared ones."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from ..errors import Misfit, quote_all
from .arrays import Path


def fold(name: str) -> str:
    """A name without what people vary: letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFC", name).casefold().replace("_", "").split())


fold_declared = lru_cache(maxsize=4096)(fold)
"""For the model's names, which every request is compared with."""


def match_names(declared: Iterable[str], sent: list[str], path: Path = ()) -> dict[str, str]:
    """The sent name for each declared one that has one. An exact match wins; a doubtful one is refused."""
    names, distinct = {name: name for name in declared}, set(sent)
    if len(distinct) == len(sent) and distinct.issuperset(names):
        return names
    counts = Counter(sent) if len(distinct) < len(sent) else dict.fromkeys(sent, 1)
    loose: dict[str, list[str]] = {}
    if not distinct.issuperset(names):
        for name in sent:
            if name not in names:
                loose.setdefault(fold(name), []).append(name)
    found: dict[str, str] = {}
    taken = set()
    for name in names:
        candidates = [name] * counts.get(name, 0) or (loose.get(fold_declared(name), []) if loose else [])
        if len(candidates) > 1:
            raise Misfit("input.names", f"expected {name!r} once, found {quote_all(candidates)}", path)
        if candidates and candidates[0] not in taken:
            found[name] = candidates[0]
            taken.add(candidates[0])
    return found
