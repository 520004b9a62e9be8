"""The peer of benchmarks/classifier.py: a sentence encoder that is fine-tuned for labels in PyTorch.

python -m benchmarks.torch_encoder TRAIN.csv TEST.csv MODEL EPOCHS

It prints its seconds, from the loaded model to the trained one, and its accuracy. With 0 epochs it fits a logistic
regression to the frozen vectors. It takes what makes PyTorch quick on a CPU: texts tokenized once, batches of one
length, a frozen table of words, fused AdamW, and bfloat16 where the CPU has it.
"""

import random
import sys
import time
from pathlib import Path

import torch
import transformers
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from benchmarks.few_rows import read

SCALE, BATCH_SIZE, BODY_RATE, HEAD_RATE = 20, 32, 2e-4, 2e-3


class Classifier(torch.nn.Module):
    def __init__(self, name: str, labels: int) -> None:
        super().__init__()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.body = transformers.AutoModel.from_pretrained(name)
        self.body.get_input_embeddings().weight.requires_grad = False
        self.head = torch.nn.Linear(self.body.config.hidden_size, labels)

    def tokens(self, rows: list) -> list[torch.Tensor]:
        return list(map(torch.tensor, self.tokenizer([text for text, _ in rows], truncation=True)["input_ids"]))

    def vectors(self, texts: list[torch.Tensor]) -> torch.Tensor:
        ids = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_value=self.tokenizer.pad_token_id)
        mask = ids != self.tokenizer.pad_token_id
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            states = self.body(ids, mask).last_hidden_state
        return functional.normalize(torch.einsum("btc,bt->bc", states.float(), mask.float()))

    @torch.no_grad()
    def all_vectors(self, texts: list[torch.Tensor]) -> torch.Tensor:
        self.eval()
        found = torch.empty(len(texts), self.head.in_features)
        for rows in by_length(texts, range(len(texts)), 2 * BATCH_SIZE):
            found[rows] = self.vectors([texts[row] for row in rows])
        return found


def by_length(texts: list[torch.Tensor], rows: range | list[int], size: int) -> list[list[int]]:
    ordered = sorted(rows, key=lambda row: len(texts[row]))
    return [ordered[first : first + size] for first in range(0, len(ordered), size)]


def fine_tune(model: Classifier, texts: list[torch.Tensor], labels: torch.Tensor, epochs: int) -> None:
    """Starts the head at the directions of the labels' means, and then trains all but the words."""
    some = [torch.nonzero(labels == label)[:20, 0].tolist() for label in range(model.head.out_features)]
    means = torch.stack([model.all_vectors([texts[row] for row in rows]).mean(0) for rows in some])
    with torch.no_grad():
        model.head.weight.copy_(functional.normalize(means - means.mean(0)) * (1 if len(means) > 5 else 0.3))
        model.head.bias.copy_(-model.head.weight @ means.mean(0))
    batches = []
    for _ in range(epochs):
        rows, pool = torch.randperm(len(texts)).tolist(), 16 * BATCH_SIZE
        pools = (by_length(texts, rows[first : first + pool], BATCH_SIZE) for first in range(0, len(rows), pool))
        own = [batch for each in pools for batch in each]
        batches += random.sample(own, len(own))
    body = [each for each in model.body.parameters() if each.requires_grad]
    groups = [{"params": body, "lr": BODY_RATE}, {"params": model.head.parameters(), "lr": HEAD_RATE}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    rates = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 16, len(batches))
    model.train()
    for rows in batches:
        logits = SCALE * model.head(model.vectors([texts[row] for row in rows]))
        functional.cross_entropy(logits, labels[rows], label_smoothing=0.05).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        rates.step()
        optimizer.zero_grad()


def main() -> None:
    train, test, epochs = read(Path(sys.argv[1])), read(Path(sys.argv[2])), int(sys.argv[4])
    random.seed(torch.manual_seed(0).initial_seed())
    names = sorted({label for _, label in train})
    model, labels = Classifier(sys.argv[3], len(names)), torch.tensor([names.index(label) for _, label in train])
    start = time.perf_counter()
    texts = model.tokens(train)
    if epochs:
        fine_tune(model, texts, labels, epochs)
    else:
        regression = LogisticRegression(C=20, max_iter=200).fit(model.all_vectors(texts), labels)
    seconds = time.perf_counter() - start
    vectors = model.all_vectors(model.tokens(test))
    given = model.head(vectors).argmax(1) if epochs else regression.predict(vectors)
    print(seconds, sum(names[number] == label for number, (_, label) in zip(given, test, strict=True)) / len(test))


if __name__ == "__main__":
    main()
