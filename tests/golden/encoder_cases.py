"""The inputs that the encoders' golden values were made from. As cases.py, it uses neither the engine nor torch."""

import json

from safetensors.numpy import save_file

from tests.golden import cases

COMMON = {"vocab_size": cases.VOCAB_SIZE, "pad_token_id": 1, "max_position_embeddings": 26}
BERT = COMMON | {"hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 2}
MODERNBERT = BERT | {
    "model_type": "modernbert",
    **dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0),
    "num_hidden_layers": 3,
    "norm_eps": 1e-3,
    "local_attention": 6,
    "global_attn_every_n_layers": 2,
    "global_rope_theta": 300.0,
    "local_rope_theta": 20.0,
}
CONFIGS = {
    "bert": BERT | {"model_type": "bert", "layer_norm_eps": 1e-3},
    "roberta": BERT | {"model_type": "roberta", "type_vocab_size": 1},
    "xlm-roberta": BERT | {"model_type": "xlm-roberta", "type_vocab_size": 1, "hidden_act": "gelu_new"},
    "distilbert": COMMON | {"model_type": "distilbert", "dim": 16, "hidden_dim": 20, "n_layers": 2, "n_heads": 2},
    "modernbert": MODERNBERT,
    "modernbert-biased": MODERNBERT | {"norm_bias": True, "attention_bias": True, "mlp_bias": True},
}
POOLINGS = {case: "cls" if case in ("roberta", "modernbert-biased") else "mean" for case in CONFIGS}
WINDOW, OPENING, CLOSING = 24, (0, 7), (2,)
SMOOTHING = 0.05
HEAD = {name: cases.uniform(f"head {name}", shape) / 4 for name, shape in {"weight": (3, 16), "bias": (3,)}.items()}

# One text fills a window, one takes two, and one takes more than a pass. None holds the padding token.
TEXTS = [tokens.clip(min=2) for tokens, _ in cases.sequences("texts", [5, 21, 1, 22, 1000, 12])]
LABELS = [0, 1, 2, 2, 1, 0]


def gauge_of(name):
    """Names the tensor by whose size an error is judged. The gradient of BERT's key bias is zero but for rounding."""
    return name.replace(".key.bias", ".query.bias").replace(".k_lin.bias", ".q_lin.bias")


def write_model(folder, case):
    """Writes the case's base as transformers would save the bare body, without a tokenizer."""
    (folder / "config.json").write_text(json.dumps(CONFIGS[case]))
    save_file(cases.starting_tensors(case, "full"), folder / "model.safetensors", {"format": "pt"})
