"""What an arithmetic's shortcuts cost in quality: the same jobs with it and with bfloat16, over some seeds.

python -m benchmarks.arithmetic [--text FILE] [--labels FILE.csv] [--arithmetic int8] [--seeds 3] [--only WORDS]

A seed gives both sides the same held-out rows and the same order. The figures are the last step's.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from statistics import fmean
from typing import Any

import tiletune
from benchmarks.training import MINI_LM, SMOL
from tests.tiny import ROOT, SAMPLE

EXAMPLES = ROOT / "examples"


def jobs(text: Path, labels: Path, extraction: Path) -> dict[str, dict[str, Any]]:
    on_text = {"training_file": text, "sequence_length": 64, "eval_tokens": 4096}
    rows = {"model": SMOL, "validation_fraction": 0.25}
    return {
        "Text, SmolLM2": on_text | {"model": SMOL, "max_steps": 40},
        "Text, GPT-2": on_text | {"model": "gpt2", "max_steps": 40},
        "Replies": rows | {"training_file": EXAMPLES / "support.jsonl", "max_steps": 30},
        "Labels": rows | {"training_file": EXAMPLES / "tickets.csv", "max_steps": 60},
        "JSON": rows | {"training_file": extraction, "max_steps": 20},
        "Labels, MiniLM": rows | {"training_file": labels, "model": MINI_LM, "max_examples": 4000, "n_epochs": 2},
        "Preferences": rows | {"training_file": EXAMPLES / "brevity.jsonl", "max_steps": 12},
        "500 steps of text": on_text | {"model": SMOL, "max_steps": 500},
    }


def last_figures(fields: dict[str, Any]) -> tuple[float, float | None, int | None]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        results = tiletune.train(**fields, eval_every=10_000, output=Path(folder, "model"), progress=False).results
    return results.valid_loss, results.score, results.score_rows


def compare(fields: dict[str, Any], arithmetic: str, seeds: int) -> list[str]:
    plain, ours = (
        [last_figures(fields | {"arithmetic": each, "seed": seed}) for seed in range(seeds)]
        for each in ("bfloat16", arithmetic)
    )
    changes = [one[0] - other[0] for one, other in zip(ours, plain, strict=True)]
    cells = [f"{fmean(loss for loss, _, _ in plain):.3f}", f"{fmean(changes):+.4f}"]
    cells.append(", ".join(f"{change:+.4f}" for change in changes))
    if plain[0][1] is not None:
        now, before = (fmean(score for _, score, _ in side) for side in (ours, plain))
        cells.append(f"{now:.1%} ({before:.1%}) of {sum(rows for _, _, rows in plain):,}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--text", type=Path, default=SAMPLE)
    parser.add_argument("--labels", type=Path, default=EXAMPLES / "tickets.csv", help="for the encoder")
    parser.add_argument("--arithmetic", default="int8")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose name starts with one of these")
    options = parser.parse_args()
    print(
        "All measured.\n\n| Job | Held-out loss | Mean change | By seed | Score (bfloat16's) |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        writing = [sys.executable, EXAMPLES / "extraction.py", folder, "--train", "240"]
        subprocess.run(writing, check=True, stdout=subprocess.DEVNULL)
        for job, fields in jobs(options.text, options.labels, Path(folder, "train.jsonl")).items():
            for name, lora in {f"{job}, full": None, f"{job}, LoRA": {}}.items():
                if name.startswith(tuple(options.only)):
                    own = fields | {"lora": lora, "threads": options.threads}
                    print(f"| {name} | {' | '.join(compare(own, options.arithmetic, options.seeds))} |", flush=True)


if __name__ == "__main__":
    main()
