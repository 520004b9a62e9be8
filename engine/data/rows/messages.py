"""Reads a list of chat messages, as OpenAI, ShareGPT, Gemini and the usual training tools spell them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest

from tiletune.engine.data.formats.values import UntrainableError, as_text, is_blank, is_null, parsed, truth
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.names import folded, is_metadata, listed
from tiletune.engine.data.rows.tool_use import ids_of, read_calls
from tiletune.engine.text.chat import Message, in_call_order

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai", "chatbot"), "assistant"),
}
_TOOL = re.compile(r"(tool|function)(_?(calls?|use|response|results?|output))?|observation|ipython|environment")
_CALL_KEYS = ("tool_calls", "function_call", "tool_call", "function_calls")  # which ShareGPT has as roles
_ROLE_KEYS = ("role", "from", "speaker")
_CONTENT_KEYS = ("content", "value", "parts", "text", "message")
_DETAIL_KEYS = ("train_detail", "training_detail")  # axolotl's marks on stretches of a message
_TEXT_TYPES = ("", "text", "input_text", "output_text")
_REASONING_TYPES = ("thinking", "reasoning")
_MEDIA_TYPE = re.compile("image|audio|video|file|document")
_SPELLS_A_ROLE = re.compile(r"""(?i)["'](role|from)["']\s*:""")


def holds_messages(value: object) -> bool:
    """Tells whether a value is a message or a list that starts with one, rather than some other JSON."""
    entry = value[0] if isinstance(value, list) and value else value
    if not isinstance(entry, dict):
        return False
    fields = _present(entry)
    role = _role(fields)
    return (role in _ROLES or _is_tool_use(role, fields)) and any(folded(key) in _CONTENT_KEYS for key in entry)


def has_role(entry: Mapping[str, object]) -> bool:
    """Tells whether an object says who speaks, as a message does."""
    return _is_plain(entry) or bool(_role(_present(entry)))


def as_messages(value: object) -> list[object] | None:
    """Returns the messages that a prompt or a reply consists of, or None if it is text or some other JSON."""
    if isinstance(value, str):
        value = parsed(value) if value.lstrip().startswith(("[", "{")) and _SPELLS_A_ROLE.search(value) else None
    if isinstance(value, dict) and holds_messages(value.get("messages")):  # as in OpenAI's preference pairs
        value = value["messages"]
    if not holds_messages(value):
        return None
    return value if isinstance(value, list) else [value]


def as_reply(value: object) -> list[object] | None:
    """Returns the messages that a reply consists of. A lone object that the assistant does not speak is only JSON."""
    entries = as_messages(value)
    if entries and isinstance(lone := parsed(value), dict) and _ROLES.get(_role(_present(lone))) in ("system", "user"):
        return None
    return entries


def as_calling_reply(value: object) -> list[object] | None:
    """Returns the messages of a reply that starts with calls and no content, or None if it is not such a one."""
    if not isinstance(value, str) or "_call" in value:
        entries = whole if isinstance(whole := parsed(value), list) else [whole]
        if entries and isinstance(entries[0], dict) and has_role(entries[0]) and _calls_key(_present(entries[0])):
            return entries
    return None


def holds_parts(value: object) -> bool:
    """Tells whether a value is a list of a message's parts, such as a text and an image."""
    if not isinstance(value, list) or not value or not all(isinstance(part, dict) for part in value):
        return False
    kinds = [str(part.get("type")) for part in value]
    return all(kind in _TEXT_TYPES or _MEDIA_TYPE.search(kind) for kind in kinds)


def is_exchange(entry: object) -> bool:
    """Tells whether an entry is a prompt with its reply, as a list of two texts or as an object."""
    if isinstance(entry, dict):
        return not has_role(entry) and bool(names.first(entry, names.PROMPT) and names.first(entry, names.COMPLETION))
    return isinstance(entry, list) and len(entry) == 2 and not any(isinstance(half, list | dict) for half in entry)


def read_messages(value: object, where: Where, findings: Findings, *, reads_tools: bool = True) -> list[Message]:
    """Returns the messages in a list, each of whose entries is a message or an exchange.

    Raises UntrainableError if one cannot be trained on, and DataError if one is malformed.
    """
    if isinstance(value, dict) and all(isinstance(column, list) for column in value.values()):
        # Hugging Face's datasets can store a list of objects as a list for each key.
        value = [dict(zip(value, row, strict=True)) for row in zip_longest(*value.values())]
    if not isinstance(value, list):
        if is_blank(value):
            return []
        raise where.error('the messages are not a list. Write [{"role": "user", "content": "…"}, …].')
    if all(map(_is_plain, value)):  # most are, and this is several times faster
        return [Message(_ROLES[entry["role"]], as_text(entry["content"])) for entry in value]
    entries = [message for entry in value for message in (_halves(entry) if is_exchange(entry) else [entry])]
    fields = [_present(entry) if isinstance(entry, dict) else {} for entry in entries]
    if not (using := [number for number, message in enumerate(fields, 1) if _is_tool_use(_role(message), message)]):
        return [_message(message, number, where, findings) for number, message in enumerate(fields, 1)]
    if not reads_tools:
        raise UntrainableError(f"message {using[0]} is a tool call or its result")
    return _with_tool_use(fields, where, findings)


def without_blank_reply(value: object) -> object:
    """Returns a list of messages without its last, if that is a reply that has been left blank."""
    last = _present(value[-1]) if isinstance(value, list) and value and isinstance(value[-1], dict) else {}
    is_blank_reply = _ROLES.get(_role(last)) == "assistant" and all(is_blank(last.get(key)) for key in _CONTENT_KEYS)
    return value[:-1] if isinstance(value, list) and is_blank_reply and not _is_tool_use("", last) else value


def read_content(content: object, what: str) -> tuple[str, str]:
    """Returns the text and the reasoning in a message's content. `what` names the message if it is untrainable."""
    if isinstance(content, dict) and isinstance(content.get("parts"), list):
        content = content["parts"]
    elif isinstance(content, dict) and len(content) == 2 and content.get("type") == "text":
        content = [content] if any(key in content for key in _CONTENT_KEYS) else content
    if not isinstance(content, list):
        return as_text(content), ""
    texts, thoughts = [], []
    for part in content:
        fields = _present(part) if isinstance(part, dict) else {"text": part}
        kind = str(fields.get("type", ""))
        text = _text_of_part(kind, fields)
        if _is_tool_use(kind, fields):
            raise UntrainableError(f"{what} has a tool call or its result among its parts, where none is read")
        if not isinstance(text, str) or _MEDIA_TYPE.search(kind) or _has_media(fields):
            raise UntrainableError(f"{what} has a part that is not text")
        if kind in _REASONING_TYPES or truth(fields.get("thought")):
            thoughts.append(text)
        else:
            texts.append(text)
    return as_text("".join(texts)), as_text("".join(thoughts))


def _text_of_part(kind: str, fields: Mapping[str, object]) -> object:
    """Returns a part's text. If its type says that it is one, that may lie under any key, or in an object there."""
    if kind not in (*_TEXT_TYPES, *_REASONING_TYPES):
        return fields.get("text")
    text = next((fields[key] for key in ("text", kind, *_CONTENT_KEYS) if key in fields), None)
    if not text and kind:
        others = [v for key, v in fields.items() if key != "type" and v and isinstance(v, str) and not is_metadata(key)]
        return others[0] if len(others) == 1 else text
    return _text_of_part("text", _present(text)) if isinstance(text, dict) and kind else text


def _is_plain(entry: object) -> bool:
    """Tells whether a message has a known role, a text that is not blank, and nothing else."""
    if not isinstance(entry, dict) or len(entry) != 2:
        return False
    role, content = entry.get("role"), entry.get("content")
    return isinstance(role, str) and role in _ROLES and isinstance(content, str) and bool(content.strip())


def _present(entry: Mapping[str, object]) -> dict[str, object]:
    """Folds an object's keys and leaves out its nulls, which Parquet gives for absent keys. A null text is blank."""
    fields = {folded(key): value for key, value in entry.items() if not is_null(value)}
    if fields.keys().isdisjoint(_CONTENT_KEYS) and any(folded(key) in _CONTENT_KEYS for key in entry):
        fields["value"] = ""
    return fields


def _role(fields: Mapping[str, object]) -> str:
    return next((folded(str(fields[key])) for key in _ROLE_KEYS if key in fields), "")


def _is_tool_use(role: str, fields: Mapping[str, object]) -> bool:
    calls = (value for key, value in fields.items() if _TOOL.fullmatch(key))
    return bool(_TOOL.fullmatch(role)) or any(not is_blank(parsed(call)) and truth(call) is not False for call in calls)


def _has_media(fields: Mapping[str, object]) -> bool:
    return any(key in names.MEDIA and not is_blank(value) for key, value in fields.items())


def _halves(exchange: object) -> list[object]:
    """Splits an exchange into messages. Keys other than its prompt and its system message go with the reply."""
    if isinstance(exchange, list):
        exchange = {"prompt": exchange[0], "completion": exchange[1]}
    rest = dict(exchange) if isinstance(exchange, dict) else {}
    messages: list[dict[str, object]] = []
    for role, usual in (("system", names.SYSTEM), ("user", names.PROMPT), ("assistant", names.COMPLETION)):
        content = rest.pop(names.first(rest, usual), None)
        if role != "system" or not is_blank(content):
            messages.append({"role": role, "content": content})
    return [*messages[:-1], rest | messages[-1]]


def _calls_key(fields: Mapping[str, object]) -> str | None:
    return next((key for key in _CALL_KEYS if isinstance(each := parsed(fields.get(key)), list | dict) and each), None)


def _with_tool_use(entries: list[dict[str, object]], where: Where, findings: Findings) -> list[Message]:
    """Builds messages among which are calls or results. A call that is a message of its own joins the reply before."""
    messages: list[Message] = []
    ids: list[list[object]] = []
    for number, fields in enumerate(entries, 1):
        role, what = _role(fields), f"message {number}"
        content = next((fields[key] for key in _CONTENT_KEYS if key in fields), None)
        if role in _CALL_KEYS:
            if not (calls := read_calls(content, what)):
                raise UntrainableError(f"{what} is blank")
            trained = _is_trained(fields, "assistant", number, where, findings)
            if not messages or messages[-1].role != "assistant":
                messages, ids = [*messages, Message("assistant", "")], [*ids, []]
            last = messages[-1]
            messages[-1] = replace(last, trained=last.trained and trained, calls=last.calls + calls)
        elif _TOOL.fullmatch(role):
            messages.append(
                Message("tool", read_content(content, what)[0] if holds_parts(content) else as_text(content))
            )
            ids.append([fields.get("tool_call_id")])
        else:
            given = fields.pop(_calls_key(fields) or "", None) if _ROLES.get(role) == "assistant" else None
            if _is_tool_use(role, fields):
                raise UntrainableError(f"{what} has a tool call or its result in a form that is not read")
            calls = read_calls(given, what)
            if calls and content is None:
                fields["content"] = ""
            messages.append(replace(_message(fields, number, where, findings, may_be_blank=bool(calls)), calls=calls))
            ids.append(ids_of(given))
    return in_call_order(messages, ids)


def _message(
    fields: dict[str, object], number: int, where: Where, findings: Findings, *, may_be_blank: bool = False
) -> Message:
    """Builds a message. It takes each key that it understands out of `fields`, and warns of those that are left."""
    spelled = _role(fields)
    if spelled not in _ROLES:
        found = f"the role {spelled[:40]!r}" if spelled else "no role"
        raise where.error(f"message {number} has {found}. Give it the 'role' system, user or assistant.")
    role = _ROLES[spelled]
    content_key = next((key for key in _CONTENT_KEYS if key in fields), None)
    if content_key is None:
        raise where.error(f"message {number} has no 'content'. Add its text under that key.")
    if _has_media(fields):
        raise UntrainableError(f"message {number} needs an image, audio or video")
    trained = _is_trained(fields, role, number, where, findings)
    if role == "assistant" and trained and _is_partly_marked(fields, content_key):
        trained = False
        cure = "To train the rest, give the marked part a message of its own."
        findings.warn(where, f"a reply is not trained at all, since a part of it is marked not to be. {cure}")
    parts = fields.pop(content_key)
    if isinstance(parts, list) and len(parts) > 1 and all(isinstance(part, str) for part in parts):
        cure = "To train the list itself, write it as one string."
        findings.warn(where, f"a message's content is a list of strings, which are joined into one text. {cure}")
    content, reasoning = read_content(parts, f"message {number}")
    if role != "system" and trained and not content.strip() and not may_be_blank:
        raise UntrainableError(f"message {number} is blank")
    if role == "assistant" and not reasoning:
        key = next((key for key in names.REASONING if not is_blank(fields.get(key))), "")
        reasoning = as_text(fields.pop(key, None))
    if truth(fields.get("eot")):  # torchtune's way to say that the turn ends here, as it always does
        del fields["eot"]
    if lost := [key for key, value in fields.items() if _is_lost(key, value)]:
        cure = "To keep what it says, put that in the message's content."
        findings.warn(where, f"a message has {listed(lost)}, which the model does not see. {cure}")
    return Message(role, content, trained, reasoning=reasoning if reasoning.strip() else None)


def _is_lost(key: str, value: object) -> bool:
    understood = key in _ROLE_KEYS or key in _DETAIL_KEYS or _TOOL.fullmatch(key)
    return not (understood or is_blank(value) or is_metadata(key) or (key, value) == ("type", "message"))


def _is_trained(fields: dict[str, object], role: str, number: int, where: Where, findings: Findings) -> bool:
    """Takes the marks that are true or false out of a message's fields, and tells whether they all allow training."""
    if "weight" in fields and truth(fields["weight"]) is None:
        raise where.error(f"message {number} has the weight {str(fields['weight'])[:40]}. Use 0 or 1.")
    trained = True
    for key in [key for key in fields if key in names.MARKS and truth(fields[key]) is not None]:
        if truth(fields.pop(key)) == names.MARKS[key]:
            trained = False
        elif role != "assistant" and key in ("train", "training", "loss"):
            cure = "To train every word, write the conversation as a document, under 'text'."
            findings.warn(where, f"a {role} message is marked {key!r}, but only replies are trained. {cure}")
    return trained


def _is_partly_marked(fields: Mapping[str, object], content_key: str) -> bool:
    """Tells whether a stretch or a part of a message is marked not to be trained."""
    lists = [fields.get(key) for key in (content_key, *_DETAIL_KEYS)]
    parts = [part for each in lists if isinstance(each, list) for part in each if isinstance(part, dict)]
    return any(truth(value) == names.MARKS[key] for part in parts for key, value in part.items() if key in names.MARKS)
