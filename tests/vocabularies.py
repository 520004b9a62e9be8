"""Tiny tokenizers and chat templates that are built as those of Llama 3, Qwen3 and Gemma 3 are."""

import json
from functools import cache
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

VOCAB_SIZE = 419
_TEXT = (Path(__file__).parent.parent / "static/sample.txt").read_text()

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

LLAMA3_TEMPLATE = (
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\nToday Date: 26 Jul 2024\n\n"
    "{% if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% set messages = messages[1:] %}{% endif %}"
    "<|eot_id|>{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}"
    "<|eot_id|>{% endfor %}{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
QWEN3_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}{% set said = m.content.split('</think>')[-1].lstrip('\\n') %}"
    "{% set inline = m.content.split('</think>')[0].split('<think>')[-1] if '</think>' in m.content else '' %}"
    "{% if loop.last %}<think>\n{{ (m.reasoning_content or inline) | trim }}\n</think>\n\n{% endif %}{{ said }}"
    "{% else %}{{ m.content }}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
GEMMA3_TEMPLATE = (
    "{{ bos_token }}{% for m in messages if m.role != 'system' %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Roles must alternate') }}{% endif %}"
    "<start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}\n"
    "{{ messages[0].content + '\\n\\n' if loop.first and messages[0].role == 'system' else '' }}"
    "{{ m.content | trim }}<end_of_turn>\n{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)


def _train(bpe, size, alphabet):
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    bpe.train_from_iterator([_TEXT], trainer)


def _byte_level(digits, size, **options):
    bpe = Tokenizer(models.BPE(**options))
    words = pre_tokenizers.Split(Regex(_WORDS.replace("DIGITS", digits)), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.Sequence([words, as_bytes]), decoders.ByteLevel()
    _train(bpe, size, pre_tokenizers.ByteLevel.alphabet())
    return bpe


def _starting_with(bpe, bos):
    return processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, bpe.token_to_id(bos))])


def _llama3():
    special = ["<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    bpe = _byte_level(r"\p{N}{1,3}", VOCAB_SIZE - len(special), ignore_merges=True)
    bpe.add_special_tokens(special)
    bpe.post_processor = processors.Sequence([processors.ByteLevel(), _starting_with(bpe, special[0])])
    settings = {"bos_token": special[0], "eos_token": "<|eot_id|>", "chat_template": LLAMA3_TEMPLATE}
    return bpe, settings, ["<|end_of_text|>", "<|eot_id|>"]


def _qwen3():
    """Its <think> and </think> are added tokens that are not special. The model has rows that no token uses."""
    bpe = _byte_level(r"\p{N}", VOCAB_SIZE - 9)
    bpe.normalizer = normalizers.NFC()
    bpe.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    bpe.add_tokens([AddedToken(spelling, normalized=False) for spelling in ("<think>", "</think>")])
    return bpe, {"eos_token": "<|im_end|>", "chat_template": QWEN3_TEMPLATE}, ["<|im_end|>"]


def _gemma3():
    """Runs of white space are added tokens, and the token for images lies past the model's last row."""
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    added = ["\n", "\n\n", "▁▁", "<b>"]
    fixed = [*special, *added, *(f"<0x{byte:02X}>" for byte in range(256))]
    learner = Tokenizer(models.BPE())
    learner.normalizer, learner.pre_tokenizer = normalizers.Replace("\n", " "), pre_tokenizers.Metaspace()
    _train(learner, VOCAB_SIZE, list('{}":,'))
    learnt = sorted(learner.get_vocab(), key=learner.token_to_id)
    pieces = [*fixed, *(piece for piece in learnt if piece not in fixed)][:VOCAB_SIZE]
    ids = {piece: token for token, piece in enumerate(pieces)}
    # SentencePiece has no merges. It joins any two pieces that make a third, and prefers the third's lower id.
    cuts = [(piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece))]
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    bpe = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    bpe.normalizer, bpe.pre_tokenizer = normalizers.Replace(" ", "▁"), pre_tokenizers.Split(" ", "merged_with_previous")
    bpe.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    bpe.add_tokens([AddedToken(spelling, normalized=False) for spelling in added])
    bpe.add_special_tokens([*special, "<image_soft_token>"])
    bpe.post_processor = _starting_with(bpe, "<bos>")
    settings = {f"{name}_token": f"<{name}>" for name in ("bos", "eos", "pad", "unk")}
    return bpe, settings | {"add_bos_token": True, "chat_template": GEMMA3_TEMPLATE}, ["<eos>", "<end_of_turn>"]


FAMILIES = {"llama3": cache(_llama3), "qwen3": cache(_qwen3), "gemma3": cache(_gemma3)}


def tokenizer(family):
    return FAMILIES[family]()[0]


def write(folder, family):
    """Write a family's tokenizer, and return the fields of config.json that go with it."""
    bpe, settings, stops = FAMILIES[family]()
    bpe.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "PreTrainedTokenizerFast"}))
    bos = bpe.token_to_id(settings.get("bos_token", "<|endoftext|>"))
    return {"vocab_size": VOCAB_SIZE, "bos_token_id": bos, "eos_token_id": [bpe.token_to_id(stop) for stop in stops]}
