"""Warns of what in a corpus's labels will cost accuracy."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.rows.names import listed
from tiletune.engine.data.tokens.corpus import Corpus

_RARE_ROWS = 5  # a label with fewer is rare
_EXAMPLES_LISTED = 5


def warn_of_labels(corpus: Corpus, file: Where, findings: Findings) -> None:
    """Warns of rare labels, of labels that are spelled in several ways, and of texts that have two labels."""
    counts = corpus.label_counts()
    warn_of_rare_names(corpus, file, findings)
    spellings = defaultdict(list)
    for label in counts:
        spellings[re.sub(r"\s+|\.\s*$", "", unicodedata.normalize("NFKC", label)).casefold()].append(label)
    if alike := [" and ".join(map(repr, each[:_EXAMPLES_LISTED])) for each in spellings.values() if len(each) > 1]:
        examples = "; ".join(alike[:_EXAMPLES_LISTED])
        lost = f"labels that differ only in case or spaces, or look alike, count as different: {examples}."
        findings.warn(file, f"{lost} If they mean the same, spell them alike.")
    _warn_of_conflicts(corpus, file, findings)


def warn_of_rare_names(corpus: Corpus, file: Where, findings: Findings) -> None:
    if rare := [label for label, count in corpus.label_counts().items() if count < _RARE_ROWS]:
        cure = "Add rows for each, or merge it into another label."
        findings.warn(file, f"rare labels, with under {_RARE_ROWS} rows, are hard to learn: {listed(rare)}. {cure}")


def warn_of_unknown_labels(validation: Corpus, training: Corpus, file: Where, findings: Findings) -> None:
    """Warns of the labels in a validation file that the model will never give."""
    known = training.label_counts()
    unknown = {label: count for label, count in validation.label_counts().items() if label not in known}
    if unknown:
        lost = f"the training data lacks {listed(list(unknown))}, so {sum(unknown.values()):,} of these rows cannot be"
        findings.warn(file, f"{lost} predicted rightly. Train on rows with those labels, or spell them as it does.")


def _warn_of_conflicts(corpus: Corpus, file: Where, findings: Findings) -> None:
    prompts, labels = np.array(corpus.prompt_hashes, np.uint64), np.array(corpus.label_numbers)
    _, firsts, texts = np.unique(prompts, return_index=True, return_inverse=True)
    differing = np.flatnonzero(labels != labels[firsts[texts]])  # from the first row that has the same text
    if not len(differing):
        return
    spelled, rows = list(corpus.labels), (int(firsts[texts[differing[0]]]), int(differing[0]))
    example = " and ".join(f"{spelled[labels[row]]!r} in {corpus.where(row)}" for row in rows)
    count = len(np.unique(texts[differing]))
    lost = f"{'one text has' if count == 1 else f'{count:,} texts have'} two labels or more, such as {example}."
    findings.warn(file, f"{lost} The model can give only one, so keep the right one.")
