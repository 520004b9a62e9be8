"""Reads how a tuned model is prompted and decoded, which every format has to carry over."""

from pathlib import Path

from tiletune.engine.errors import ModelError
from tiletune.engine.text.chat import Message
from tiletune.engine.text.jinja import literal
from tiletune.engine.text.task import TaskName
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.config_folder import trained_rules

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

    def __init__(self, config_folder: Path, task: TaskName) -> None:
        self.folder, self.task = config_folder, task
        self.tokenizer = load_tokenizer(config_folder, rules=trained_rules(config_folder))

    @property
    def is_greedy(self) -> bool:
        """Tells whether the model has one right answer, so that it is decoded without sampling."""
        return self.task in ("label", "json")

    @property
    def can_chat(self) -> bool:
        """Tells whether the chat template can be used. A job on plain text never asks for that."""
        try:
            return bool(self.tokenizer.chat)
        except ModelError:
            return False

    @property
    def adds_bos(self) -> bool:
        """Tells whether the prompts of the model's task start with a BOS token, which a template may leave out."""
        tokenizer = self.tokenizer
        if tokenizer.bos is None or self.task == "text":
            return tokenizer.bos is not None
        return tokenizer.encode_prompt([Message("user", "Hello")])[0] == tokenizer.bos

    @property
    def chat_template(self) -> str:
        """Returns a Jinja template that gives other programs the text that the model gets here."""
        # Llama 3's writes today's date if it is given a clock, as it is elsewhere, and else the date that was trained.
        template = self.tokenizer.chat_template.replace("strftime_now is defined", "false")
        if not self.can_chat:
            return template
        chat, reply = self.tokenizer.chat, "\ufde0"
        exchange = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": reply}]
        if reply + chat.ending in chat.text(exchange, add_generation_prompt=False):
            return template
        return _END_REPLIES.replace("ENDING", literal(chat.ending)) + template

    def prompt(self, *messages: Message) -> str:
        """Returns the text that the model gets for a conversation, with its special tokens spelled out."""
        spellings = {token: spelling for spelling, token in self.tokenizer.special_tokens.items()}
        parts = self.tokenizer.chat.parts(messages, add_generation_prompt=messages[-1].role != "assistant")
        return "".join(part.value if isinstance(part.value, str) else spellings[part.value] for part in parts)
