"""Reads how a tuned model is prompted and decoded, which every format has to carry over."""

from pathlib import Path

from tiletune.engine.errors import ModelError
from tiletune.engine.export.prompt_form import jinja_form, texts_around
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import Message
from tiletune.engine.text.jinja import literal
from tiletune.engine.text.plain_tools import after_plain_tools
from tiletune.engine.text.settings import with_prelude
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.config_folder import trained_rules

# llama.cpp gives every template today's date under these names. Training gives none, so Llama 3.2's writes a fixed one.
_DATES = ("date_string", "datetime")

# Goes before a template that ends a reply with no special token, and adds the one that the model was trained with.
_END_REPLIES = """{%- set ended = namespace(messages=[]) -%}
{%- for message in messages -%}
    {%- if message['role'] == 'assistant' -%}
        {%- set ended.messages = ended.messages + [{'role': 'assistant', 'content': message['content'] + ENDING}] -%}
    {%- else -%}
        {%- set ended.messages = ended.messages + [message] -%}
    {%- endif -%}
{%- endfor -%}
{%- set messages = ended.messages %}
"""


class TunedModel:
    """Holds all of a tuned model but its weights."""

    def __init__(self, config_folder: Path, task: Task) -> None:
        self.folder, self.task, self.type = config_folder, task, type_of(task)
        self.tokenizer = load_tokenizer(config_folder, rules=trained_rules(config_folder))

    @property
    def can_chat(self) -> bool:
        """Tells whether the chat template can be used. A job on plain text never asks for that."""
        try:
            return bool(self.tokenizer.chat)
        except ModelError:
            return False

    @property
    def is_greedy(self) -> bool:
        """Tells whether the model is decoded greedily by default, as it was scored."""
        return self.type.has_one_answer or bool(self.task.tools)

    @property
    def adds_bos(self) -> bool:
        """Tells whether the prompts of the model's task start with a BOS token, which a template may leave out."""
        tokenizer = self.tokenizer
        if tokenizer.bos is None or not self.type.has_prompts:
            return tokenizer.bos is not None
        return tokenizer.encode_prompt([Message("user", "Hello")])[0] == tokenizer.bos

    @property
    def chat_template(self) -> str:
        """Returns a Jinja template that gives other programs the text that the model gets here."""
        # transformers and llama.cpp also offer a clock. In llama.cpp it is built in, so no `set` can hide it.
        template = self.tokenizer.chat_template.replace("strftime_now is defined", "false")
        prelude = "".join(f"{{%- set {name} = never_given -%}}\n" for name in _DATES if name in template)
        ending = self._end_replies() if self.can_chat else ""
        prelude += jinja_form(self.form) if self.form and self.can_chat else ""
        at = after_plain_tools(template) if ending else 0  # a reply ends after its calls
        return template[:at] + with_prelude(template[at:], prelude + ending)

    @property
    def form(self) -> list[str]:
        """Returns the texts that the model's prompt has around a user's, or none if it is not made of one column."""
        return texts_around(self.task.columns.prompt_template)

    def _end_replies(self) -> str:
        chat, reply = self.tokenizer.chat, "\ufde0"
        exchange = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": reply}]
        if reply + chat.ending in chat.text(exchange, add_generation_prompt=False):
            return ""
        return _END_REPLIES.replace("ENDING", literal(chat.ending))

    def prompt(self, *messages: Message) -> str:
        """Returns the text that the model gets for a conversation, with its special tokens spelled out."""
        spellings = {token: spelling for spelling, token in self.tokenizer.special_tokens.items()}
        parts = self.tokenizer.chat.parts(messages, add_generation_prompt=messages[-1].role != "assistant")
        return "".join(part.value if isinstance(part.value, str) else spellings[part.value] for part in parts)
