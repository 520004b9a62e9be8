"""The loss of the task `label`: the cross-entropy of a row's label, as a mean over rows."""

from collections.abc import Sequence

from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.objectives.next_token import NextToken


class LabelLoss(NextToken):
    """Sums over a label's tokens, so that a row counts the same however its label is spelled.

    The softmax is over the whole vocabulary. That keeps the model an ordinary one, which writes a label in any program.
    """

    def count(self, examples: Sequence[Example]) -> int:
        return len(examples)
