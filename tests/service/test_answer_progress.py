"""Replies are counted and handed on as they end, and not once their whole group has."""

import numpy as np

from tiletune.app.answering import rows
from tiletune.engine.data.asking import AskedRow
from tiletune.engine.data.items import Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.evaluation.causal import ReplyWriter
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host


def test_rows_come_in_order_while_later_ones_are_written_and_any_start_gives_the_same(models, monkeypatch):
    backend, folder = choose_backend(Host(threads=1)), models["llama"]
    sampling = Sampling(max_tokens=20, temperature=0, stop=("e", "t"), logprobs=True)  # so that their lengths differ
    writer = ReplyWriter(load_model(Weights(folder), backend)[0], backend, load_tokenizer(folder), sampling, str.__eq__)
    prompts = np.random.default_rng(0).integers(3, 400, (40, 6)).tolist()
    prompts[7] = []
    asked = [
        AskedRow(number, {}, "", Question(prompt, prompt[:2], "a"), {}, Where("rows"), DataOptions())
        for number, prompt in enumerate(prompts)
    ]

    def answered(first, storing_seconds):
        """Returns the rows, and for each group how many had been handed on and how many were finished."""
        monkeypatch.setattr(rows, "_STORING_SECONDS", storing_seconds)
        found, finished, counts = [], [], []
        for group in rows.answers(writer, iter(asked[first:]), "rows", on_finished=finished.append):
            found += group.rows
            counts.append((len(found), sum(finished)))
        return found, counts

    whole, counts = answered(0, float("inf"))
    assert counts == [(40, 40)]
    assert [row.prediction for row in whole] == [writer.predict([row.question])[0] for row in asked]
    found, counts = answered(0, 0)
    assert found == whole
    assert any(handed < finished < 40 for handed, finished in counts)
    assert answered(5, 0)[0] == whole[5:]
