"""Chat templates and tiny models with the traits of the well-known families."""

import json

from tokenizers import Tokenizer, processors

from tests import tiny

_ASK = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

# Like Qwen2.5's and SmolLM2's, it has a default system message.
DEFAULT_SYSTEM = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are Tiny.<|im_end|>\n{% endif %}" + tiny.CHATML
)

# Like Llama 3's, it writes the BOS token and a system turn whatever it is given, and trims each message.
ALWAYS_SYSTEM = (
    "{{ bos_token }}<|im_start|>system\nIt is Monday.\n"
    "{% if messages[0].role == 'system' %}{{ messages[0].content }}{% set messages = messages[1:] %}{% endif %}"
    "<|im_end|>{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>{% endfor %}" + _ASK
)

# Like Gemma 3's, it puts the system message into the first question, and has its own name for the assistant.
FOLDED_SYSTEM = (
    "{{ bos_token }}{% for m in messages if m.role != 'system' %}"
    "<|im_start|>{{ 'model' if m.role == 'assistant' else m.role }}\n"
    "{{ messages[0].content + '\n\n' if loop.first and messages[0].role == 'system' else '' }}"
    "{{ m.content | trim }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>model\n{% endif %}"
)

# Like Qwen3's, it gives the last reply a <think> block, and takes reasoning out of the earlier ones.
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% set inline, _, said = m.content.rpartition('</think>') %}"
    "{% if m.role == 'assistant' and loop.last %}"
    "<think>\n{{ m.reasoning_content or inline.replace('<think>', '') }}\n</think>\n\n"
    "{% endif %}{{ said }}<|im_end|>\n{% endfor %}" + _ASK
)

# Like Gemma 2's, it refuses a system message. Like Vicuna's, it ends a reply with no special token.
NO_SYSTEM_OR_END = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    "{{ '### ' + m.role + ':\n' + m.content + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '### assistant:\n' }}{% endif %}"
)


def write_chat_model(folder, template=None, bos=False):
    """Write a tiny Llama with this template, or with none. With `bos`, its tokenizer starts each text with token 0."""
    tiny.write_model(folder, "llama")
    settings = {"eos_token": "<|im_end|>", "bos_token": "<|endoftext|>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "PreTrainedTokenizerFast"}))
    if bos:
        add_bos(folder)
    return folder


def add_bos(folder):
    bpe = Tokenizer.from_file(str(folder / "tokenizer.json"))
    bpe.post_processor = processors.TemplateProcessing("<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    bpe.save(str(folder / "tokenizer.json"))
