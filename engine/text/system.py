"""Writes `data.system` into a chat template, so that it holds wherever the template goes."""

import re
from string import Template
from typing import TYPE_CHECKING

from tiletune.engine.errors import DataError, SettingError
from tiletune.engine.text.chat import ChatTemplate
from tiletune.engine.text.jinja import literal
from tiletune.engine.text.thinking import CHOICE

if TYPE_CHECKING:
    from tiletune.engine.text.tokenizer import Tokenizer

_WITH_SYSTEM = Template("""{%- if messages[0]['role'] != 'system' -%}
    {%- set messages = [{'role': 'system', 'content': $system}] + messages -%}
{%- endif %}
$template""")

# A template has no switch for its default system message, so that is cut off its output.
_WITHOUT_SYSTEM = Template("""{%- set keeps_system = messages[0]['role'] == 'system' or tools -%}
{%- set laid_out %}
$template{% endset -%}
{%- if keeps_system -%}
    {{- laid_out -}}
{%- else -%}
    {{- $opening + (laid_out.split($closing)[$count:] | join($closing)) -}}
{%- endif -%}
""")

# Unicode noncharacters stand in for the messages, so that each can be found in a template's output.
_SYSTEM, _QUESTION, _REPLY = "\ufde0", "\ufde1", "\ufde2"


def template_with_system(tokenizer: "Tokenizer", system: str) -> str:
    """Returns a chat template that gives this system message, or none for "", to a conversation that has none."""
    if not system:
        return _without_default(tokenizer)
    if not takes_system(tokenizer.chat):
        raise SettingError(
            "The model's chat template has no place for a system message. Leave data.system out, and put its text in "
            "the prompts.",
            param="data.system",
        )
    return _WITH_SYSTEM.substitute(system=literal(system), template=tokenizer.chat_template)


def after_settings(template: str) -> int:
    """Returns where a template's own text starts, after the system messages and the thinking that jobs have set."""
    system = ".*".join(map(re.escape, _WITH_SYSTEM.substitute(system=_SYSTEM, template="").split(_SYSTEM)))
    settings = re.match(f"(?:{system}|{CHOICE.pattern})+", template)
    return settings.end() if settings else 0


def takes_system(chat: ChatTemplate) -> bool:
    """Tells whether a template writes a system message out, rather than refusing it or leaving it out."""
    try:
        return _SYSTEM in _prompt(chat, system=_SYSTEM, user=_QUESTION)
    except DataError:
        return False


def _without_default(tokenizer: "Tokenizer") -> str:
    """Returns the chat template without its default system message, if it has one.

    It has one if a first question alone is preceded by all that surrounds a system message.
    """
    chat = tokenizer.chat
    if not takes_system(chat):
        return tokenizer.chat_template
    unasked = _prompt(chat, user=_QUESTION).partition(_QUESTION)[0]
    before, _, after = _prompt(chat, system=_SYSTEM, user=_QUESTION).partition(_QUESTION)[0].partition(_SYSTEM)
    if not after or not unasked.startswith(before) or not unasked.removeprefix(before).endswith(after):
        return tokenizer.chat_template

    # The second question of a conversation shows how one starts when no system message precedes it.
    turns = [("user", "Hello"), ("assistant", _REPLY), ("user", _QUESTION)]
    later = chat.text([{"role": role, "content": content} for role, content in turns], add_generation_prompt=True)
    bos = tokenizer.named_tokens.get("bos_token", "") if tokenizer.bos is None else tokenizer.decode([tokenizer.bos])
    header = later.partition(_REPLY)[2].partition(_QUESTION)[0].removeprefix(chat.ending).lstrip()
    # Some models name as BOS the token that opens every turn. That one is part of the header.
    opening = bos if unasked.startswith(bos) and not header.startswith(bos) else ""
    if after.endswith(header) and after != header:
        closing = after.removesuffix(header)
    else:  # the system message lies within the first question's turn
        closing, opening = after, opening + header
    count = unasked.removesuffix(after).count(closing) + 1
    return _WITHOUT_SYSTEM.substitute(
        template=tokenizer.chat_template.removesuffix("\n"),  # as Jinja does at a template's end
        opening=literal(opening),
        closing=literal(closing),
        count=count,
    )


def _prompt(chat: ChatTemplate, **contents: str) -> str:
    messages = [{"role": role, "content": content} for role, content in contents.items()]
    return chat.text(messages, add_generation_prompt=True)
