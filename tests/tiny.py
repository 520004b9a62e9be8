"""Tiny random models, in the folders that transformers would save."""

import json
import re
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests import vocabularies
from tiletune.engine.models.registry import parse_config

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "static/sample.txt"
SUPPORT = ROOT / "examples/support.jsonl"

CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
LLAMA = {
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rope_theta": 1000.0,
}
CONFIGS = {
    "gpt2": {"n_embd": 48, "n_layer": 2, "n_head": 3, "n_positions": 256},
    "llama": LLAMA | {"tie_word_embeddings": True},
    "qwen2": LLAMA | {"tie_word_embeddings": False},
    # The original context is so short that some pairs are slowed, some kept and some blended.
    "llama3": LLAMA
    | {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
    },
    "qwen3": LLAMA | {"head_dim": 16, "tie_word_embeddings": True},
    "gemma3": LLAMA
    | {
        "model_type": "gemma3_text",
        "num_key_value_heads": 1,
        "head_dim": 16,
        "query_pre_attn_scalar": 24,
        "sliding_window": 8,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 100.0,
    },
}
BERT = {"hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODERS = {
    "bert": BERT | {"max_position_embeddings": 64},
    "roberta": BERT | {"max_position_embeddings": 66, "pad_token_id": 1, "type_vocab_size": 1},
    "xlm-roberta": BERT | {"max_position_embeddings": 66, "pad_token_id": 1, "type_vocab_size": 1},
    "distilbert": {"dim": 48, "hidden_dim": 72, "n_layers": 2, "n_heads": 4, "max_position_embeddings": 64},
    "modernbert": BERT | {"max_position_embeddings": 64, "local_attention": 8, "global_attn_every_n_layers": 2},
}


@cache
def word_pieces():
    """Returns a WordPiece tokenizer of letters and of the commonest words in the sample and the tickets."""
    text = (SAMPLE.read_text(encoding="utf-8") + (ROOT / "examples/tickets.csv").read_text(encoding="utf-8")).lower()
    letters = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
    words = [word for word, _ in Counter(re.findall("[a-z]{2,}", text)).most_common(300)]
    special = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
    spellings = [*special, *letters, *(f"##{letter}" for letter in letters if letter.isalnum()), *words]
    pieces = Tokenizer(models.WordPiece({spelling: at for at, spelling in enumerate(spellings)}, unk_token="[UNK]"))
    pieces.normalizer, pieces.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    pieces.decoder, pieces.post_processor = decoders.WordPiece(), processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    pieces.add_special_tokens(special)
    return pieces


@cache
def tokenizer(chat):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = ["<|endoftext|>", *(["<|im_start|>", "<|im_end|>"] if chat else [])]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=419, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator([SAMPLE.read_text(encoding="utf-8")], trainer)
    return bpe


def write_tokenizer(folder, family):
    """Write the family's kind of tokenizer, and return the fields of config.json that go with it."""
    if family in ENCODERS:
        word_pieces().save(str(folder / "tokenizer.json"))
        named = {f"{name}_token": f"[{name.upper()}]" for name in ("cls", "pad", "sep", "unk", "mask")}
        (folder / "tokenizer_config.json").write_text(
            json.dumps(named | {"tokenizer_class": "PreTrainedTokenizerFast"})
        )
        ids = {"pad_token_id": 1, "bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
        return ids | {"vocab_size": word_pieces().get_vocab_size()}
    if family in vocabularies.FAMILIES:
        return vocabularies.write(folder, family)
    chat = family != "gpt2"
    bpe = tokenizer(chat)
    bpe.save(str(folder / "tokenizer.json"))
    if chat:
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": CHATML}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    else:
        bpe.model.save(str(folder))
    return {"vocab_size": bpe.get_vocab_size(), "bos_token_id": 0, "eos_token_id": 2 if chat else 0}


def write_model(folder, family="gpt2", seed=0, **overrides):
    folder.mkdir(parents=True)
    ids = write_tokenizer(folder, family)
    config = {"model_type": family, **ids, **(CONFIGS | ENCODERS)[family], **overrides}
    (folder / "config.json").write_text(json.dumps(config))
    random = np.random.default_rng(seed)
    norms_mean = 0 if family == "gemma3" else 1  # Gemma stores a gain minus one
    tensors = {
        name: random.normal(norms_mean * (len(shape) == 1 and name.endswith("weight")), 0.1, shape).astype(np.float32)
        for name, shape in parse_config(config).shapes().items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder
