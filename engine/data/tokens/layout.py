"""Chooses a tuned model's chat template, with its system message and its way of thinking."""

from collections.abc import Iterator

from tiletune.engine.data.detection.form import Form
from tiletune.engine.data.items import Conversation, Findings, Read, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import Message
from tiletune.engine.text.system import takes_system, template_with_system
from tiletune.engine.text.thinking import has_switch
from tiletune.engine.text.tokenizer import Tokenizer


def with_template(tokenizer: Tokenizer, options: DataOptions, form: Form, thinks: bool) -> Tokenizer:
    """Returns the tokenizer with the chat template that the task and the options ask for."""
    tokenizer = _for_task(tokenizer, options, form)
    if options.system is not None:
        tokenizer = tokenizer.with_template(template_with_system(tokenizer, options.system))
    return tokenizer.with_thinking(thinks)


def system_message(
    read: Read, options: DataOptions, tokenizer: Tokenizer, form: Form, file: Where, findings: Findings
) -> str | None:
    """Returns the system message that the model is to be asked with: one that all rows have, or else `data.system`."""
    shared = _shared_system(read) if form.has_prompts else None
    if shared is None or not takes_system(_for_task(tokenizer, options, form).chat):
        return options.system
    if options.system not in (None, shared):
        cure = "To train with data.system, take the message out of the rows."
        findings.warn(file, f"data.system is not used, since every row has another system message. {cure}")
    findings.note(file, "every row has the same system message, so the model gets it whenever it is given none.")
    return shared


def thinks(read: Read, options: DataOptions, tokenizer: Tokenizer, form: Form) -> bool:
    """Decides whether the tuned model thinks before it replies: as `data.thinking` says, or else as most rows do."""
    asked, is_free = options.thinking, not form.has_one_answer
    if asked and not is_free:
        message = f"The task {form.name!r} answers at once, without thinking. Leave data.thinking out, or set task to"
        raise DataError(f"{message} 'reply'.", param="data.thinking")
    if asked and not has_switch(tokenizer.chat_template):
        message = "The chat template has no switch for thinking. Leave data.thinking out, or choose a model such as"
        raise DataError(f"{message} Qwen3.", param="data.thinking")
    if asked is not None or not is_free or not has_switch(tokenizer.chat_template):
        return bool(asked)
    lead = 0  # of the conversations with reasoning over those without
    for messages in _conversations(read):
        lead += 1 if any(message.trained and message.has_reasoning for message in messages) else -1
    return lead > 0


def _for_task(tokenizer: Tokenizer, options: DataOptions, form: Form) -> Tokenizer:
    return tokenizer.with_template(own) if (own := form.chat_template) and options.template == "chat" else tokenizer


def _shared_system(read: Read) -> str | None:
    """Returns the one system message that opens every conversation, if there is one. It stops at the first other."""
    shared = None
    for first, *rest in _conversations(read):
        if first.role != "system" or rest[0].role == "system" or shared not in (None, first.content):
            return None
        shared = first.content
    return shared if shared and shared.strip() else None


def _conversations(read: Read) -> Iterator[list[Message]]:
    return (item.messages for item in read(Findings()) if isinstance(item, Conversation))
