"""The process that learns from labelings. Each request takes one labeling a step further, and updates its offer.

A step embeds one part of the rows, and fits anew if that or an answer has changed anything. The process holds nothing
that it cannot read or make again, so it may be killed at any time.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, zip_longest

import numpy as np

from tiletune.app.answering.encoding import search_task
from tiletune.app.child.channel import Channel
from tiletune.app.child.labeling_rows import read_into
from tiletune.app.child.model_lookup import lack_of_memory, look_up
from tiletune.app.models import catalog
from tiletune.app.store import labelings
from tiletune.app.store.labeling_folder import Folder, Offer, Offered, Order
from tiletune.app.store.labelings import Answers
from tiletune.app.store.records import LabelingRecord
from tiletune.engine import machine
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.labelling import learner, suspects
from tiletune.engine.tasks.search import embeddings
from tiletune.engine.text.chat import Message
from tiletune.engine.training.backend_choice import choose_backend

_PART_ROWS = 128
_CHARS_READ = 4000  # of each text
_MOST_LABELLED = 5000  # of the file's own answers, that are learnt from
_ROWS_OFFERED, _SUGGESTIONS = 100, 9
_LABELINGS_HELD = 2


class _Work:
    """Holds one labeling's encoder, and the vectors that it has so far."""

    def __init__(self, channel: Channel, model: str, folder: Folder, order: Order) -> None:
        found = look_up(channel.database, model, ())
        if error := lack_of_memory(found):
            raise error
        host = channel.settings.machine
        threads = max(1, (host.threads or machine.usable_cores()) // 2)  # a job may be training on all of them
        self._backend = choose_backend(host.model_copy(update={"threads": threads}))
        self._loaded = catalog.open_model(channel.database, model).load(self._backend)
        self._model, self._folder, self._order = found.exact_name, folder, order
        self._vectors: dict[int, Floats] = {}  # by row
        self._given: dict[int, int] = {}  # the file's own labels, by row
        self._embedded = self._fitted = 0  # rows of the pool
        self._named: dict[str, Floats] = {}

    def learn(self, labeling: LabelingRecord, answers: Answers) -> Offer:
        order, before = self._order, self._folder.offer()
        mixed = zip_longest(order.labelled[:_MOST_LABELLED], order.unlabelled[: learner.ROWS_FOR_CENTRES])
        pool = [row for row in chain.from_iterable(mixed) if row]
        self._embed_more(pool)
        is_complete = self._embedded == len(pool)
        progress = {"embedded": self._embedded, "to_embed": len(pool), "is_complete": is_complete}
        is_current = before.rows is not None and before.revision == labeling.revision
        if is_current and not is_complete and self._embedded < 2 * self._fitted:
            return before.model_copy(update=progress)
        self._fitted = self._embedded
        return self._fit(labeling, answers, pool[: self._embedded]).model_copy(update=progress)

    def check(self, labeling: LabelingRecord) -> Offer:
        """Checks the labels that the file has, whatever has been answered since."""
        pool = self._order.labelled
        if self._embedded < len(pool):
            self._embed_more(pool)
            return Offer(embedded=self._embedded, to_embed=len(pool))
        rows = [(row.number, row.first, row.labels) for row in self._folder.rows(self._order) if row.labels is not None]
        found = suspects.check(
            np.stack([self._vectors[first] for _, first, _ in rows]),
            [labels for _, _, labels in rows],
            self._names(map(learner.name_text, labeling.survey.labels)),
            [first for _, first, _ in rows],
            self._backend,
            are_tags=labeling.survey.task == "tags",
        )
        twins = {pair.row: rows[pair.other][0] for pair in found.twins}
        offered: dict[int, Offered] = {}
        for at in sorted({*found.disputed, *twins}, key=lambda at: (-found.suspicion[at], at)):
            (row, first, _), suggested = rows[at], ((found.suggested[at], None),)
            offered.setdefault(first, Offered(row, first, suggested, float(found.suspicion[at]), twins.get(at)))
        return Offer(
            rows=list(offered.values()),
            embedded=len(pool),
            to_embed=len(pool),
            is_complete=True,
            confused=tuple(found.confused),
            near_duplicates=len(found.twins),
        )

    def _fit(self, labeling: LabelingRecord, answers: Answers, pool: Sequence[int]) -> Offer:
        numbers, apart = list(labeling.numbers.values()), set(self._order.kept_apart)
        places = {number: place for place, number in enumerate(numbers)}
        known = self._given | {row: labels[0] for row, labels in answers.items() if labels}
        known = {row: places[labeling.merged(label)] for row, label in known.items()}
        if lacking := [row for row in known if row not in self._vectors]:
            texts = [row.text for row in self._folder.rows(self._order, lacking)]
            self._vectors.update(zip(lacking, self._embed(texts), strict=True))
        scored = [row for row in known if row in apart]
        rows = list(dict.fromkeys([*(row for row in known if row not in apart), *pool]))
        taught = list(enumerate(known[row] for row in rows if row in known))
        vectors = np.stack([self._vectors[row] for row in rows])
        names = self._names(
            learner.name_text(name, labeling.labels[at].description) for name, at in labeling.numbers.items()
        )
        guesser, standing = learner.learn(vectors, names, dict(taught), self._backend), None
        if scored:
            at_half = learner.learn(vectors, names, dict(taught[: len(taught) // 2]), self._backend)
            own = np.stack([self._vectors[row] for row in scored])
            standing = learner.standing(guesser, at_half, own, [known[row] for row in scored])
        free = [at for at, row in enumerate(rows) if row not in known and row not in answers]
        probabilities, offered = guesser.probabilities(vectors[free]), []
        for at in learner.most_useful(probabilities, _ROWS_OFFERED) if free else ():
            row, best = rows[free[at]], np.argsort(-probabilities[at], kind="stable")[:_SUGGESTIONS].tolist()
            offered.append(Offered(row, row, tuple(((numbers[to],), float(probabilities[at, to])) for to in best)))
        return Offer(rows=offered, revision=labeling.revision, standing=standing)

    def _embed_more(self, pool: Sequence[int]) -> None:
        """Reads the next parts of the pool that are stored, and embeds the first that is not."""
        while part := pool[self._embedded : self._embedded + _PART_ROWS]:
            rows, stored = list(self._folder.rows(self._order, part)), self._folder.vectors(self._model, part)
            vectors = self._embed([row.text for row in rows]) if stored is None else stored
            if stored is None:
                self._folder.write_vectors(self._model, part, vectors)
            self._vectors.update(zip(part, vectors, strict=True))
            self._given.update((row.number, row.labels[0]) for row in rows if row.labels)
            self._embedded += len(part)
            if stored is None:
                return

    def _names(self, texts: Iterable[str]) -> Floats:
        texts = list(texts)
        if lacking := [text for text in texts if text not in self._named]:
            self._named.update(zip(lacking, self._embed(lacking), strict=True))
        return np.stack([self._named[text] for text in texts])

    def _embed(self, texts: Sequence[str]) -> Floats:
        use, tokenizer = search_task(self._loaded).encoder, self._loaded.tokenizer
        assert use
        tokens = [tokenizer.encode_prompt([Message("user", text[:_CHARS_READ])]) for text in texts]
        return embeddings(self._loaded.model, self._backend, use, tokens)


def _step(channel: Channel, work_on: Callable[[str, str], _Work], labeling_id: str) -> bool:
    """Takes a labeling one step further, and tells whether there is more to do."""
    database = channel.database
    with database.read() as db:
        if not (labeling := labelings.find(db, labeling_id)):
            return False
        answers = labelings.answers_of(db, labeling)
    folder, kind = Folder(database.data.labelings / labeling_id), labeling.settings.kind
    if not folder.order() or (kind == "review" and not folder.offer().is_complete):
        read_into(database, folder.path, labeling.file_id, labeling.settings, labeling.survey)
    if not folder.offer().is_final_for(labeling):
        work = work_on(labeling_id, labeling.survey.encoder)
        folder.write_offer(work.check(labeling) if kind == "check" else work.learn(labeling, answers))
    return not folder.offer().is_complete


def _serve(channel: Channel) -> None:
    @lru_cache(_LABELINGS_HELD)
    def work_on(labeling_id: str, model: str) -> _Work:
        folder = Folder(channel.database.data.labelings / labeling_id)
        order = folder.order()
        assert order
        return _Work(channel, model, folder, order)

    channel.serve(lambda labeling_id: channel.send(_step(channel, work_on, labeling_id)))


if __name__ == "__main__":
    _serve(Channel())
