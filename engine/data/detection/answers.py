"""Gives each example of the tasks `label` and `json` one answer of the task's form, and skips those that have none."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tiletune.engine.data.detection.json_shape import Schema, read_reply, written
from tiletune.engine.data.items import Conversation, Findings, Item, Where
from tiletune.engine.data.rows.labels import Spellings, is_placeholder
from tiletune.engine.text.chat import Message, offering, tools_of


def with_one_answer(items: Iterable[Item], findings: Findings, labels: Sequence[str] = ()) -> Iterator[Conversation]:
    """Yields the conversations, in each of which only the last reply is trained.

    A reply that means one of the `labels` is spelled as that is. One that only stands for a missing label is skipped.
    """
    spellings, known = Spellings(labels), set(labels)
    for item in items:
        if not isinstance(item, Conversation):
            findings.skipped.add(item.where, "it is a document, which has no answer")
            findings.warn(item.where, "documents have no answer, and are skipped. Train them in another job.")
            continue
        if _is_one_exchange(item.messages) and (not known or item.messages[1].content in known):
            yield item
            continue
        *earlier, answer = item.messages
        if tools_of(item.messages):
            cure = "To train calls, set task to 'reply'."
            findings.warn(item.where, f"this task shows the model no tools, and skips rows that call one. {cure}")
            if any(message.calls or message.role == "tool" for message in item.messages):
                findings.skipped.add(item.where, "it has a tool call or its result")
                continue
            *earlier, answer = offering((), item.messages)
        if not any(message.role == "user" for message in earlier):
            findings.skipped.add(item.where, "it has no prompt")
            continue
        if labels and (label := spellings.find(answer.content)) != answer.content:
            if not label and is_placeholder(answer.content):
                findings.skipped.add(item.where, f"its label, {answer.content[:20]!r}, stands for a missing one")
                continue
            answer = replace(answer, content=label or answer.content)
        if any(message.role == "assistant" and message.trained for message in earlier):
            cure = "To train every reply, set task to 'reply'."
            findings.warn(item.where, f"of a conversation's replies, only the last is trained. {cure}")
        yield Conversation(item.where, [*untrained(earlier), answer])


def _is_one_exchange(messages: Sequence[Message]) -> bool:
    return len(messages) == 2 and messages[0].role == "user" and not (messages[0].tools or messages[1].tools)


def respelled(items: Iterable[Item], findings: Findings, spell: Callable[[str], str]) -> Iterator[Conversation]:
    """Yields the conversations that have one answer, as `spell` writes it."""
    for where, (*earlier, answer) in with_one_answer(items, findings):
        yield Conversation(where, [*earlier, replace(answer, content=spell(answer.content))])


def warn_of_unknown(found: Iterable[str], known: Sequence[str], what: str, where: Where, findings: Findings) -> None:
    """Warns of an evaluation's tags or kinds of span that the model does not have."""
    if not set(found) <= set(known):
        cure = "Spell them as the training file does, or train on rows that have them."
        findings.warn(where, f"{what} that the model does not have count as missed. {cure}")


def untrained(messages: Iterable[Message]) -> list[Message]:
    """Returns messages that the model reads, but is not trained to write."""
    return [replace(message, trained=False) if message.role == "assistant" else message for message in messages]


def with_objects(
    conversations: Iterable[Conversation], schema: Schema, findings: Findings, *, reorder: bool
) -> Iterator[Conversation]:
    """Yields the conversations whose reply is an object, as JSON that a decoder could write under the schema."""
    for where, (*earlier, answer) in conversations:
        file = Where(where.file)
        if not (reply := read_reply(answer.content)):
            findings.skipped.add(where, "its reply is not a JSON object")
            cure = "Mend them, or set task to 'reply' to train them as they are."
            findings.warn(where, f"rows whose reply is not a JSON object are skipped. {cure}")
            continue
        if reorder:
            findings.note(file, "the replies have their keys in different orders, so all are trained in one order.")
        if not reply.is_json:
            findings.note(where, "a reply that is spelled as Python prints it is trained as JSON.")
        content = written(answer.content, reply, schema, afresh=reorder)
        yield Conversation(where, [*earlier, replace(answer, content=content)])
