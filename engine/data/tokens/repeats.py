"""Finds the rows that several files of one upload have, as when an export holds the last one's rows again."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.tokens.corpus import Corpus


def _firsts(corpus: Corpus) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns for each example the first with its prompt, and then the examples whose first is in another file."""
    _, firsts, prompts = np.unique(np.array(corpus.prompt_hashes, np.uint64), return_index=True, return_inverse=True)
    files = corpus.file_numbers()
    return firsts[prompts], np.flatnonzero(files != files[firsts[prompts]])


def hashes_across_files(corpus: Corpus) -> NDArray[np.uint64]:
    """Returns the examples' hashes. Those whose prompt is in several files share one, so that they stay together."""
    firsts, repeats = _firsts(corpus)
    hashes = np.array(corpus.hashes, np.uint64)
    return np.where(np.isin(firsts, firsts[repeats]), hashes[firsts], hashes)


def warn_of_repeats(corpus: Corpus, findings: Findings) -> None:
    """Warns of each file that repeats the texts of another, and says how many of them have another answer."""
    firsts, repeats = _firsts(corpus)
    rows: Counter[tuple[str, str]] = Counter()
    changed: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], tuple[Where, Where]] = {}
    for row in repeats.tolist():
        here, there = corpus.where(row), corpus.where(firsts[row])
        files, differs = (here.file, there.file), corpus.hashes[row] != corpus.hashes[firsts[row]]
        if not rows[files] or (differs and not changed[files]):
            examples[files] = here, there
        rows[files] += 1
        changed[files] += differs
    for files, (here, there) in examples.items():
        counts = f"The two files share {rows[files]:,} in all, {changed[files]:,} with another answer."
        effect = "Every copy is trained, or else every copy is held out."
        cure = "If the newer file holds all of the older one, give only the newer."
        findings.warn(here, f"this text is also in {there}. {counts} {effect} {cure}")
