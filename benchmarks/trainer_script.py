"""The peer of benchmarks.time_to_result: a transformers `Trainer` script that teaches a model to label texts.

It has tiletune's prompt and rate, fused AdamW and rows grouped by length, and computes logits only for the labels'
tokens. It prints a line once the model is trained, and then its accuracy on the test rows, with its answers held to the
labels.
"""

import argparse
import csv
import tempfile
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq, Trainer, TrainingArguments


def read(path: Path) -> list[tuple[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [(f"Text: {text.strip()}\nLabel:", label) for text, label in list(csv.reader(file))[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("train", Path), ("test", Path), ("model", str), ("batch_size", int), ("steps", int)):
        parser.add_argument(name, type=kind)
    parser.add_argument("learning_rate", type=float)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)

    def example(prompt: str, label: str) -> dict[str, list[int]]:
        asked, answer = tokenizer(prompt).input_ids, [*tokenizer(f" {label}").input_ids, tokenizer.eos_token_id]
        return {"input_ids": asked + answer, "labels": [-100] * len(asked) + answer}

    pad = DataCollatorForSeq2Seq(tokenizer)

    def collate(examples: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
        batch = pad(examples)
        targets = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=-100)
        trained = targets >= 0
        return {**batch, "logits_to_keep": trained, "shift_labels": targets[trained]}

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=options.batch_size,
            max_steps=options.steps,
            learning_rate=options.learning_rate,
            warmup_steps=min(100, options.steps // 10),
            optim="adamw_torch_fused",
            train_sampling_strategy="group_by_length",
            bf16=options.bfloat16,
            torch_compile=options.compile,
            use_cpu=True,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        examples = [example(*row) for row in read(options.train)]
        Trainer(model, arguments, collate, examples).train()
        model.save_pretrained(folder)
    print("trained", flush=True)

    following: dict[tuple[int, ...], set[int]] = {}  # the tokens that go on to some label, as in tiletune's scores
    for answer in {tuple(token for token in each["labels"] if token >= 0) for each in examples}:
        for length, token in enumerate(answer):
            following.setdefault(answer[:length], set()).add(token)

    def allowed(prompt_length: int, _row: int, ids: torch.Tensor) -> list[int]:
        return list(following.get(tuple(ids[prompt_length:].tolist()), [tokenizer.eos_token_id]))

    rows, right = sorted(read(options.test), key=lambda row: len(row[0])), 0
    for first in range(0, len(rows), 64):
        prompts, labels = zip(*rows[first : first + 64], strict=True)
        inputs = tokenizer(list(prompts), padding=True, padding_side="left", return_tensors="pt")
        length = inputs.input_ids.shape[1]
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bfloat16):
            written = model.generate(**inputs, max_new_tokens=32, prefix_allowed_tokens_fn=partial(allowed, length))
        answers = tokenizer.batch_decode(written[:, length:], skip_special_tokens=True)
        right += sum(answer.strip() == label for answer, label in zip(answers, labels, strict=True))
    print(right / len(rows))


if __name__ == "__main__":
    main()
