"""Puts a labeling's record, its answers and its folder together, as the routes show them. None of it needs a model."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from tiletune.app.api.service import Service
from tiletune.app.errors import ApiError, conflict
from tiletune.app.planning.formulas import could_run
from tiletune.app.schemas import labelings as schemas
from tiletune.app.store import files, labelings
from tiletune.app.store.labeling_folder import Folder, Offered, Order, StoredRow
from tiletune.engine.labelling.learner import is_random_due
from tiletune.engine.text.answers import tags_answer

_TEXT_CHARS, _CELL_CHARS, _CELLS = 20_000, 300, 40  # that a reply shows of a row
_CHUNK_CHARS = 1 << 16


class View:
    """Holds one labeling as it is now."""

    def __init__(self, service: Service, labeling_id: str) -> None:
        self._learning = service.learning
        with service.database.read() as db:
            self._folder = Folder(service.database.data.labelings / labelings.get(db, labeling_id).id)
        # The offer is read before the labels, which therefore have every number that it holds.
        self._order, self._offer = self._folder.order(), self._folder.offer()
        with service.database.read() as db:
            self.record = labelings.get(db, labeling_id)
            self.answers = labelings.answers_of(db, self.record)
            self.filename = files.get(db, self.record.file_id).filename
        self._is_learning = not self._order or not self._offer.is_final_for(self.record)

    def awake(self) -> "View":
        """Has the suggestions brought up to date in the background, if they are not."""
        if self._is_learning:
            self._learning.wake(self.record.id)
        return self

    def shown(self) -> schemas.Labeling:
        record, offer, survey = self.record, self._offer, self.record.survey
        given = [labels for labels in self.answers.values() if labels is not None]
        counts = Counter(name for labels in given for name in record.names(labels))
        error = self._learning.failure_of(record.id) if self._is_learning else None
        pairs = ((record.names(pair[:2]), pair) for pair in offer.confused)
        data = {"format": "csv", "encoding": "utf-8", "delimiter": ",", "header": True, **survey.job_data}
        return schemas.Labeling(
            id=record.id,
            created_at=record.created_at,
            file=record.file_id,
            filename=self.filename,
            kind=record.settings.kind,
            task=survey.task,
            model=None if record.settings.kind == "review" else survey.encoder,
            status="ready" if self._order and offer.rows is not None else "failed" if error else "preparing",
            error=error,
            revision=record.revision,
            is_learning=self._is_learning,
            embedded_rows=offer.embedded,
            rows_to_embed=offer.to_embed,
            labels=[
                schemas.LabelCount(name=name, description=record.labels[number].description, answers=counts[name])
                for name, number in record.numbers.items()
            ],
            rows=survey.rows,
            labelled_rows=survey.labelled_rows,
            answered=len(given),
            skipped=len(self.answers) - len(given),
            left=self._left(),
            accuracy=schemas.LabelingAccuracy(**offer.standing._asdict()) if offer.standing else None,
            near_duplicates=offer.near_duplicates,
            confused=[
                schemas.ConfusedLabels(labels=(names[0], names[1]), rows=pair.rows, share=pair.share)
                for names, pair in pairs
                if len(names) == 2
            ],
            notes=survey.notes,
            warnings=survey.warnings,
            job={"model": record.settings.job_model, "task": survey.task, "data": data},
            disk_bytes=self._folder.size_bytes(),
        )

    def next_rows(self) -> Iterator[Offered]:
        """Yields the rows to ask: those on offer and then any others, with one that is kept apart whenever due."""
        if not (order := self._order):
            return
        offered = self._offer.rows or []
        if self.record.settings.kind != "label":
            yield from (each for each in offered if each.first not in self.answers)
            return
        on_offer = {each.row for each in offered}
        rest = (Offered(row, row) for row in order.unlabelled if row not in on_offer)
        apart = (Offered(row, row) for row in order.kept_apart if row not in self.answers)
        answered = sum(labels is not None for labels in self.answers.values())
        kept = sum(self.answers.get(row) is not None for row in order.kept_apart)
        for useful in (each for each in chain(offered, rest) if each.row not in self.answers):
            if is_random_due(answered, kept) and (drawn := next(apart, None)):
                answered, kept = answered + 1, kept + 1
                yield drawn
            answered += 1
            yield useful
        yield from apart

    def as_offered(self, firsts: Sequence[int]) -> list[Offered]:
        """Returns the rows that were asked for some texts, with their suggestions if they still have any."""
        offered = {each.first: each for each in self._offer.rows or ()}
        return [offered.get(first) or Offered(first, first) for first in firsts]

    def row(self, number: int) -> StoredRow:
        if not 1 <= number <= self.record.survey.rows:
            message = f"There is no row {number}. The file's rows are counted from 1 to {self.record.survey.rows}."
            raise ApiError(404, "row_not_found", message, "row")
        (row,) = self._folder.rows(self.whole_order(), [number])
        return row

    def shown_row(self, offered: Offered) -> schemas.LabelingRow:
        row, twin = self.row(offered.row), None
        if offered.twin:
            other = self.row(offered.twin)
            twin = schemas.NearDuplicate(
                row=other.number,
                location=other.location,
                text=other.text[:_TEXT_CHARS],
                in_file=self._answer(other.labels),
            )
        suggestions: dict[tuple[str, ...], schemas.Suggestion] = {}  # two labels may have been merged since
        for labels, probability in offered.suggestions:
            suggestion = schemas.Suggestion(answer=self._named(labels), probability=probability)
            suggestions.setdefault(tuple(self.record.names(labels)), suggestion)
        return schemas.LabelingRow(
            id=str(row.number),
            row=row.number,
            location=row.location,
            text=row.text[:_TEXT_CHARS],
            cells={name: cell[:_CELL_CHARS] for name, cell in list(row.cells.items())[:_CELLS]},
            in_file=self._answer(row.labels),
            answer=self._answer(self.answers.get(row.first)),
            skipped=self.answers.get(row.first, ()) is None,
            kept_apart=row.first in self.whole_order().kept_apart,
            suggestions=list(suggestions.values()),
            suspicion=offered.suspicion,
            near_duplicate=twin,
        )

    def as_csv(self, *, for_training: bool) -> Iterator[bytes]:
        """Yields the file with the answers of the person, or else its own. No suggestion is ever among them.

        For training, it has only the rows with an answer, as they were typed. Otherwise formulas are guarded.
        """
        survey, text = self.record.survey, io.StringIO()
        writer = csv.writer(text, delimiter="," if for_training else survey.delimiter)

        def write(cells: Iterable[str]) -> None:
            writer.writerow(f"'{cell}" if not for_training and could_run(cell) else cell for cell in cells)

        text.write("" if for_training else "\ufeff")  # Excel misreads UTF-8 without it
        write(survey.columns if for_training else survey.columns.values())
        for row in self._folder.rows(self.whole_order()):
            own = self.answers.get(row.first)
            labels = row.labels if own is None else own
            if for_training and (labels is None or (row.is_hidden and own is None)):
                continue
            answer = {} if labels is None else {survey.answer_column: self._cell(labels, as_list=for_training)}
            cells = row.cells | answer
            write(cells.get(name, "") for name in survey.columns)
            if text.tell() > _CHUNK_CHARS:
                yield text.getvalue().encode()
                text.seek(text.truncate(0))
        yield text.getvalue().encode()

    def whole_order(self) -> Order:
        """Returns the rows' order, or refuses while they are being read again."""
        if not self._order:
            self.awake()
            raise conflict("rows_not_ready", "The labeling's rows were lost, and are being read again. Try again soon.")
        return self._order

    def _left(self) -> int:
        if self.record.settings.kind != "label":
            return sum(each.first not in self.answers for each in self._offer.rows or ())
        asked = (self._order.kept_apart, self._order.unlabelled) if self._order else ()
        return sum(len(rows) - len(self.answers.keys() & rows) for rows in asked)

    def _named(self, labels: Iterable[int]) -> schemas.Answer:
        names = self.record.names(labels)
        return names if self.record.survey.task == "tags" else names[0]

    def _answer(self, labels: Iterable[int] | None) -> schemas.Answer | None:
        return None if labels is None else self._named(labels)

    def _cell(self, labels: Iterable[int], *, as_list: bool) -> str:
        """Spells an answer. Tags are parted as the file parts them, if that is clear."""
        answer, separator = self._named(labels), self.record.survey.separator
        if isinstance(answer, str):
            return answer
        if as_list or not separator or any(separator in tag for tag in answer):
            return tags_answer(answer)
        return separator.join(answer)
