"""Stores a preference pair as one example, which holds its prompt once.

The example is the prompt, the chosen reply, the prompt's last token again, and the rejected reply. Only the replies
are marked as trained, so that one token parts them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tiletune.engine.data.items import Where
from tiletune.engine.data.rows.pairs import SAME_REPLIES, Preferred
from tiletune.engine.data.summary import ExamplePreview, Segment
from tiletune.engine.data.tokens.corpus import Marked
from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.data.tokens.tokenizing import Tokenizing
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.text.chat import Message

_BETWEEN = Segment(text="\n\n(The rejected reply, which follows the same prompt:)\n", trained=False)


def halves(stored: Example) -> tuple[Example, Example]:
    """Returns the prompt with the chosen reply, and the prompt with the rejected one."""
    opening = stored.untrained_opening
    end = opening + int(np.argmax(stored.targets[opening:] < 0))
    rejected = (np.concatenate([tokens[:opening], tokens[end + 1 :]]) for tokens in stored)
    return Example(stored.inputs[:end], stored.targets[:end]), Example(*rejected)


def as_shown(preview: ExamplePreview) -> ExamplePreview:
    """Returns a pair's preview, with words in place of the token between its replies."""
    segments = (_BETWEEN if place and not each.trained else each for place, each in enumerate(preview.segments))
    return preview.model_copy(update={"segments": tuple(segments)})


class PairTokenizing(Tokenizing):
    def unmarked(self, message: Message, where: Where) -> Message:
        if isinstance(message, Preferred):
            message = replace(message, rejected=super().unmarked(message.rejected, where))
        return super().unmarked(message, where)

    def _examples(self, messages: list[Message], where: Where) -> Iterator[list[Message]]:
        """Puts the pair back, since a template that insists on turns has its messages made anew."""
        return ([*example[:-1], messages[-1]] for example in super()._examples(messages, where))


class PairTrimmer(Trimmer):
    def fit(self, messages: list[Message], where: Where) -> tuple[list[Message], Marked] | None:
        """Fits the longer half as any conversation. The other gets the same prompt, and is cut at the same length."""
        *earlier, pair = messages
        assert isinstance(pair, Preferred)
        both = pair.chosen, pair.rejected
        replies = [marked[marked >= 0] for marked in (self._encode([*earlier, reply]) for reply in both)]
        fitted = super().fit([*earlier, both[len(replies[1]) > len(replies[0])]], where)
        if not fitted:
            return None
        (*earlier, _), marked = fitted
        prompt = marked[: np.argmax(marked >= 0)]
        chosen, rejected = (reply[: len(marked) - len(prompt)] for reply in replies)
        if np.array_equal(chosen, rejected):
            is_cut = len(chosen) < max(map(len, replies))
            self._findings.skipped.add(where, SAME_REPLIES + ", as far as they fit" * is_cut)
            return None
        return [*earlier, pair], np.concatenate([prompt, chosen, prompt[-1:], rejected])
