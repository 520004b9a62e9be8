"""Hashes texts so that those which differ only in case or spacing count as the same."""

import hashlib
from collections.abc import Iterable, Iterator

from tiletune.engine.data.formats.values import comparable


class Likeness:
    """Adds texts up to one 64-bit hash, which does not depend on the pieces in which they come."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._digest = hashlib.blake2b(digest_size=8)
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        self._digest.update(comparable(text, space="").encode(errors="replace"))

    def passing(self, texts: Iterable[str]) -> Iterator[str]:
        """Yields texts, and adds each on its way."""
        for text in texts:
            self.add(text)
            yield text

    @property
    def value(self) -> int:
        return int.from_bytes(self._digest.digest(), "little")
