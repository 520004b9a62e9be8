"""How far names alone, a person's answers and a check get, with a file's own labels standing in for the person.

python -m benchmarks.labelling [TRAIN.csv TEST.csv] [--answers 600 1200] [--seeds 3]

Each file has a header, a column of texts and then a column of labels. Rows are answered as the Label screen offers
them, with those that it keeps apart, and the suggestions are made anew after each ten. The accuracy is on the test
file, and is that of the screen's own suggestions.
For the check, one training label in twenty is flipped at random.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.prediction import MODEL, ROOT, read
from tiletune.engine.labelling import learner, suspects
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path, nargs="?", default=ROOT / "examples/tickets.csv")
    parser.add_argument("test", type=Path, nargs="?", default=ROOT / "examples/new_tickets.csv")
    parser.add_argument("--answers", type=int, nargs="+", default=[40, 80])
    parser.add_argument("--seeds", type=int, default=3)
    options, model, backend = parser.parse_args(), tiletune.load(MODEL), choose_backend(Host())
    (texts, given), (test_texts, test_given) = (zip(*read(path), strict=True) for path in (options.train, options.test))
    known = sorted(set(given))
    labels, test_labels = (np.array(list(map(known.index, each))) for each in (given, test_given))
    vectors, test, names = map(model.embed, (texts, test_texts, list(map(learner.name_text, known))))

    def accuracy(guesser: learner.Guesser, x: np.ndarray = test, y: np.ndarray = test_labels) -> float:
        return float((guesser.probabilities(x).argmax(axis=1) == y).mean())

    def answering(random: np.random.Generator, *, chooses: bool) -> list[float]:
        order, answers, apart, scores = random.permutation(len(labels)).tolist(), {}, set(), []
        while len(answers) + len(apart) < max(options.answers):
            free = [row for row in order if row not in answers and row not in apart]
            useful = free[:10]
            if chooses:
                guesser = learner.learn(vectors, names, answers, backend)
                useful = [free[at] for at in learner.most_useful(guesser.probabilities(vectors[free]), 10)]
            for row in useful:
                if chooses and learner.is_random_due(len(answers) + len(apart), len(apart)):
                    apart.add(next(each for each in free if each not in apart and each not in useful))
                else:
                    answers[row] = int(labels[row])
                if len(answers) + len(apart) in options.answers:
                    scores.append(accuracy(learner.learn(vectors, names, answers, backend)))
        return scores

    def checking(random: np.random.Generator) -> float:
        flipped, wrong = random.choice(len(labels), len(labels) // 20, replace=False), labels.copy()
        wrong[flipped] = (labels[flipped] + random.integers(1, len(known), len(flipped))) % len(known)
        answers = [(label,) for label in wrong.tolist()]
        found = suspects.check(
            vectors, answers, names, [zlib.crc32(text.encode()) for text in texts], backend, are_tags=False
        )
        return float(np.isin(np.argsort(-found.suspicion)[: len(flipped)], flipped).mean())

    for name, x, y in (("training", vectors, labels), ("test", test, test_labels)):
        nearest, filled = (
            ((x @ names.T).argmax(axis=1) == y).mean(),
            accuracy(learner.learn(x, names, {}, backend), x, y),
        )
        print(f"The {name} file from names alone: {filled:.1%}. By the nearest name: {nearest:.1%}.", flush=True)
    seeds = range(options.seeds)
    for name, chooses in (("as offered", True), ("at random", False)):
        means = np.mean([answering(np.random.default_rng(seed), chooses=chooses) for seed in seeds], axis=0)
        figures = ", ".join(
            f"{mean:.1%} after {count:,}" for mean, count in zip(means, sorted(options.answers), strict=True)
        )
        print(f"Answering rows {name}: {figures}.", flush=True)
    shares = ", ".join(f"{checking(np.random.default_rng(seed)):.1%}" for seed in seeds)
    print(f"Of the first {len(labels) // 20:,} suspects, these shares are flipped rows: {shares}. All measured.")


if __name__ == "__main__":
    main()
