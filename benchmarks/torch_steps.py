"""The peer: PyTorch's fastest CPU set-up. Each line on standard input is a number of steps to time.

It is compiled, with bfloat16 autocast over float32 weights, fused AdamW, no dropout, and clipping at a norm of 1.
benchmarks.training starts it with an allocator that keeps its pages. Under autocast, LoRA's frozen weights are held
in bfloat16, so that no step converts them. --checkpointing is for large models. An encoder learns two labels from
its mean state, with its embeddings frozen and no padding.
"""

import argparse
import json
import sys
import time
from itertools import cycle
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from tiletune.engine.machine import peak_memory_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("text", Path), ("model", str), ("batch_size", int), ("length", int)):
        parser.add_argument(name, type=kind)
    for flag in ("--lora", "--float32", "--checkpointing", "--eager"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    dtype = torch.bfloat16 if options.lora and not options.float32 else torch.float32
    config = AutoConfig.from_pretrained(options.model)
    is_encoder, head = config.model_type == "bert", torch.nn.Linear(config.hidden_size, 2)
    if is_encoder:
        model = AutoModel.from_pretrained(options.model, dtype=dtype, add_pooling_layer=False).eval()
        model.embeddings.requires_grad_(False)
    else:
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).eval()
    if options.checkpointing:  # which transformers does only in training mode
        model.train().gradient_checkpointing_enable({"use_reentrant": False})
    if options.lora:
        model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    trained += head.parameters() if is_encoder else []
    optimizer = torch.optim.AdamW(trained, 1e-4, weight_decay=0, fused=True)
    ids = AutoTokenizer.from_pretrained(options.model)(options.text.read_text()[:400_000], verbose=False).input_ids
    blocks = torch.tensor(ids).unfold(0, options.length + 1, options.length).split(options.batch_size)
    batches = cycle((b[:, :-1].contiguous(), b[:, 1:].flatten()) for b in blocks if len(b) == options.batch_size)

    @torch.compile(disable=options.eager)
    def loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=not options.float32):
            if is_encoder:
                logits, targets = head(model(inputs).last_hidden_state.mean(1))[None], inputs[:, 0] % 2
            else:
                logits = model(inputs, use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets)

    def timed_step() -> float:
        batch, start = next(batches), time.perf_counter()
        loss(*batch).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - start

    for line in sys.stdin:
        seconds = [timed_step() for _ in range(int(line))]
        print(json.dumps({"seconds": seconds, "peak_memory_bytes": peak_memory_bytes()}), flush=True)


if __name__ == "__main__":
    main()
