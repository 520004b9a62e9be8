"""Chooses the base model of a job whose `model` is `auto`. It needs no model's files, and asks no hub."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tiletune.app.planning.job_settings import Choice, JobSettings
from tiletune.engine import machine
from tiletune.engine.data.detection.survey import Survey, survey
from tiletune.engine.data.detection.texts import Texts
from tiletune.engine.data.items import Conversation, Findings
from tiletune.engine.data.plan import Inputs, blaming, causal_option
from tiletune.engine.data.reading import read_items
from tiletune.engine.tasks.registry import ENCODER_TASKS, TASKS, form_named
from tiletune.engine.training.encoder_validation import FOLDS
from tiletune.engine.training.spec import Host
from tiletune.engine.training.speed import weight_tokens_a_second


class Encoder(NamedTuple):
    model: str
    block_weights: float  # which take the time
    least_memory_bytes: float  # of a machine on which it is taken in place of a smaller one
    suits: tuple[str, ...]  # the lengths of text


# The English encoders, from the quickest. A job gets the first that suits its texts, or the last that its time allows.
LADDER = (
    Encoder("sentence-transformers/all-MiniLM-L6-v2", 10.6e6, 0, ("short",)),
    Encoder("sentence-transformers/all-MiniLM-L12-v2", 21.2e6, 2e9, ("short",)),
    Encoder("ibm-granite/granite-embedding-small-english-r2", 28.3e6, 0, ("long",)),
    Encoder("nomic-ai/modernbert-embed-base", 110e6, 6e9, ("short", "long")),
)
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FOR_TEXT, FOR_REPLIES = "gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"

_EPOCHS = 3
_FOREIGN_SHARE = 0.08  # of the texts. Names and loan words make far fewer English ones look foreign.
_SHORT_WINDOW_TOKENS = 256
_LONG_SHARE, _LONG_TOKENS = 0.25, 1.5 * _SHORT_WINDOW_TOKENS
_ITEMS_SEEN = 1000


def surveyed(inputs: Inputs) -> Inputs:
    """Returns the inputs with the survey of their training file, which then serves the choice and the dataset."""
    with blaming("training_file"):
        return inputs._replace(survey=survey(inputs.training, inputs.options, inputs.task))


def choose(inputs: Inputs, settings: JobSettings, host: Host) -> Choice:
    """Chooses a model for inputs that have been `surveyed`."""
    found = inputs.survey
    assert found
    if found.task not in ENCODER_TASKS:
        if _is_text(inputs, found):
            return Choice(FOR_TEXT, "the file is plain text, which a small causal model learns to continue")
        return Choice(FOR_REPLIES, "the answers are written out, which takes a causal model that holds a conversation")
    if not TASKS[found.task].needs_encoder and (option := causal_option(settings.data)):
        return Choice(FOR_REPLIES, f"data.{option} needs a causal model. Without it, a quicker encoder is chosen")
    return _multilingual(found.texts) or _english_encoder(found.texts, inputs, settings, host)


def encoder_for(texts: Texts) -> Choice:
    """Chooses the quickest encoder that suits some texts, for work that needs only their vectors."""
    suited, reason = _suited(texts, None)
    return _multilingual(texts) or Choice(suited[0].model, reason)


def for_all(choices: Sequence[Choice]) -> Choice:
    """Returns the one choice for all the jobs of a sweep, which can serve each of them."""
    english = [each.model for each in sorted(LADDER, key=lambda each: "short" in each.suits)]
    order = [FOR_REPLIES, FOR_TEXT, MULTILINGUAL, *english]
    chosen = min(choices, key=lambda choice: order.index(choice.model))
    if all(choice.model == chosen.model for choice in choices):
        return chosen
    return chosen._replace(reason=f"a sweep's jobs share one, and for one of them {chosen.reason}")


def _is_text(inputs: Inputs, found: Survey) -> bool:
    """Tells whether a file is to be learnt as documents. If its examples decide that, the first of them are read."""
    if found.task:
        return not TASKS[found.task].has_prompts
    with blaming("training_file"):
        items = zip(range(_ITEMS_SEEN), read_items(inputs.training, found.options, Findings()), strict=False)
        return not any(isinstance(item, Conversation) for _, item in items)


def _multilingual(texts: Texts) -> Choice | None:
    if (share := texts.foreign_share()) < _FOREIGN_SHARE:
        return None
    return Choice(MULTILINGUAL, f"an estimated {share:.0%} of the texts show a language other than English")


def _suited(texts: Texts, window: int | None) -> tuple[list[Encoder], str]:
    """Returns the English encoders that suit the texts' length, and the reason for the first of them."""
    counts = texts.token_counts()
    share = sum(count > _LONG_TOKENS for count in counts) / len(counts)
    length, reason = "short", "a small encoder is the quickest for English"
    if window and window > _SHORT_WINDOW_TOKENS:
        length, reason = "long", f"the texts are English, and this encoder can read {window:,} tokens at once"
    elif not window and share >= _LONG_SHARE:
        length, reason = "long", f"the texts are English, and an estimated {share:.0%} are long for a smaller encoder"
    return [each for each in LADDER if length in each.suits], reason


def _english_encoder(texts: Texts, inputs: Inputs, settings: JobSettings, host: Host) -> Choice:
    (first, *larger), reason = _suited(texts, inputs.sequence_length)
    counts = texts.token_counts()
    if settings.budget.seconds and not settings.npu.exact:
        rows = min(texts.rows, settings.data.max_examples or texts.rows)
        if inputs.folds(rows, form_named(inputs.survey.task if inputs.survey else None)):
            rows *= FOLDS  # a small file is scored out of fold
        seconds_a_weight = _EPOCHS * rows * statistics.fmean(counts) / weight_tokens_a_second(host, settings.backend)
        memory = host.memory.bytes if host.memory else machine.total_memory_bytes()
        for each in reversed(larger):
            seconds = seconds_a_weight * each.block_weights
            if seconds <= settings.budget.seconds and memory >= each.least_memory_bytes:
                cost = f"{_EPOCHS} epochs of it take an estimated {max(1, seconds):,.0f} s"
                return Choice(each.model, f"the texts are English, and the time allows a larger encoder: {cost}")
    return Choice(first.model, reason)
