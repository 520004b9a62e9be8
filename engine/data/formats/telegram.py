"""Turns a chat that Telegram Desktop exported as JSON into records."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import dropwhile, groupby
from typing import NamedTuple

from tiletune.engine.data.formats.values import as_text, is_blank
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.options import DataOptions

_PAUSE_SECONDS = 6 * 3600  # a longer silence ends a conversation
_MOST_TURNS = 20  # in one conversation, so that a long chat is not trimmed to its end
_MEDIA = ("photo", "file", "media_type", "poll", "location_information", "contact_information")


class _Post(NamedTuple):
    where: Where
    sender: str
    is_partner: bool  # whether the sender is the one whom a personal chat is named for
    seconds: int
    text: str


def is_chat(outer: Mapping[str, object], first_message: Mapping[str, object]) -> bool:
    """Tells whether an object with a list of messages is a Telegram chat."""
    has_sender = not first_message.keys().isdisjoint(("from_id", "actor_id", "date_unixtime", "text_entities", "date"))
    is_post = first_message.get("type") in ("message", "service") and "text" in first_message
    return "type" in outer and is_post and has_sender and "role" not in first_message


def chats_in_account(value: object) -> list[object] | None:
    """Returns the chats in the export of a whole account, or None if the value is something else."""
    chats = value.get("chats") if isinstance(value, dict) else None
    found = chats.get("list") if isinstance(chats, dict) else None
    return found if isinstance(found, list) else None


def read_chat(
    chat: Mapping[str, object], messages: Iterable[tuple[Where, object]], options: DataOptions, findings: Findings
) -> Iterator[tuple[Where, object]]:
    """Yields a personal chat as conversations, and any other chat as transcripts.

    In a personal chat, the replies are those of the account that made the export. With `data.text_column`, each
    message is a document instead.
    """
    posts = _posts(chat, messages, findings)
    if options.text_column:
        yield from ((post.where, {"text": post.text}) for post in posts)
        return
    is_personal = chat.get("type") == "personal_chat"
    for sitting in _sittings(posts):
        where = sitting[0].where
        if is_personal:
            how = "the exporting account's messages are trained as replies to the other person's"
            answered = list(dropwhile(lambda post: not post.is_partner, sitting))
            for post in sitting[: len(sitting) - len(answered)]:
                findings.skipped.add(post.where, "the message opens a conversation, so it replies to nothing")
            if answered:
                yield answered[0].where, {"messages": _turns(answered)}
        else:
            how = "it is trained as transcripts, with the sender's name before each message"
            yield where, {"text": "\n".join(f"{post.sender}: {post.text}" for post in sitting)}
        cure = "To train each message as a document, set data.text_column to 'text'."
        findings.note(Where(where.file), f"this is a Telegram chat, so {how}. {cure}")


def _posts(chat: Mapping[str, object], messages: Iterable[tuple[Where, object]], findings: Findings) -> Iterator[_Post]:
    """Yields the messages that are text, and counts the others as skipped."""
    for where, message in messages:
        if not isinstance(message, dict) or message.get("type") != "message":
            findings.skipped.add(where, "it is a notice, not a message")
            continue
        pieces = message["text"] if isinstance(message.get("text"), list) else [message.get("text")]
        text = "".join(as_text(piece.get("text") if isinstance(piece, dict) else piece) for piece in pieces)
        if not text.strip() or not all(is_blank(message.get(key)) for key in _MEDIA):
            findings.skipped.add(where, "the message is blank, or needs its attachment")
            continue
        sender, seconds = as_text(message.get("from")), as_text(message.get("date_unixtime"))
        is_named = message.get("from_id") == f"user{chat.get('id')}" or sender == chat.get("name")
        is_partner = is_named and chat.get("type") == "personal_chat"
        yield _Post(where, sender, is_partner, int(seconds[:18]) if seconds.isdecimal() else 0, text)


def _sittings(posts: Iterable[_Post]) -> Iterator[list[_Post]]:
    """Cuts a chat at each long silence, and after a number of turns. A late reply stays with what it answers."""
    sitting: list[_Post] = []
    turns = 0
    for post in posts:
        if sitting:
            last = sitting[-1]
            turns += post.sender != last.sender
            is_answer = last.is_partner and not post.is_partner
            is_full = turns >= _MOST_TURNS and post.sender != last.sender
            if not is_answer and (is_full or post.seconds - last.seconds > _PAUSE_SECONDS):
                yield sitting
                sitting, turns = [], 0
        sitting.append(post)
    if sitting:
        yield sitting


def _turns(sitting: list[_Post]) -> list[object]:
    """Joins each run of one person's messages into a turn."""
    return [
        {"role": "user" if is_partner else "assistant", "content": "\n".join(post.text for post in run)}
        for is_partner, run in groupby(sitting, lambda post: post.is_partner)
    ]
