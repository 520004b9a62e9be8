"""Finds the task that a file serves, and the columns that serve it, before the file is tokenized."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tiletune.engine.data.examples import SEVERAL_LABELS
from tiletune.engine.data.fields import reading_of, unclear
from tiletune.engine.data.items import Conversation, Findings, Where
from tiletune.engine.data.json_shape import Schema, Shape, read_reply
from tiletune.engine.data.labels import MAX_LABEL_CHARS, MAX_LABELS, commonest_first, why_not_closed
from tiletune.engine.data.names import is_numbered, label_names, listed
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.profile import Profile, profile_of
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import TaskName

_LEAST_OBJECTS = 0.9  # the share of the replies that makes the task `json`
_ROWS_TO_GIVE_UP = 1000  # after which a file that has few objects is read no further
_GUESSES_TRIED = 3  # each costs a pass over the file
# A column whose name says nothing holds labels if each value fills so many rows. It takes more to overrule a reading.
_ROWS_EACH, _ROWS_EACH_BESIDE_DOCUMENTS = 2, 5


@dataclass
class Survey:
    """Says how a file is to be read."""

    task: TaskName | None  # None where the examples decide it: `text` if all are documents, and else `reply`
    options: DataOptions  # with the columns that were found
    labels: tuple[str, ...] = ()  # of the whole file, the commonest first
    json_schema: Schema | None = None
    reorders_keys: bool = False  # whether the replies' keys come in orders that disagree
    findings: Findings = field(default_factory=Findings)  # only notes and warnings


def survey(source: Source, options: DataOptions, asked: TaskName | None) -> Survey:
    """Finds a file's task, or checks that it serves the one that is `asked`. Raises DataError if it does not."""
    if options.label_column and asked not in (None, "label"):
        message = f"data.label_column implies the task 'label', not {asked!r}. Leave one of them out."
        raise DataError(message, param="task")
    asked = "label" if options.label_column else asked
    if asked == "text" or (options.text_column and not asked):
        return Survey("text", options)
    return _Surveyor(source, options, asked).survey()


class _Surveyor:
    """Looks at one file: first at its columns, and then at the labels or the replies that they give."""

    def __init__(self, source: Source, options: DataOptions, asked: TaskName | None) -> None:
        self._source, self._options, self._asked = source, options, asked
        self._file, self._findings = Where(source.name), Findings()

    def survey(self) -> Survey:
        options, asked = self._options, self._asked
        profile = profile_of(self._source, options, held_out=False)
        if profile.has_conversations or options.completion_column:
            return self._of_labels(options) if asked == "label" else self._of_replies(options)
        if options.label_column:
            return self._of_labels(self._named(profile, options.label_column))
        reads_as_text = reading_of(profile.columns, options) is not None
        if asked != "label" and (asked or not reads_as_text) and (pair := self._text_with_objects(profile)):
            return self._of_replies(pair)
        guesses = list(self._guesses(profile, reads_as_text=reads_as_text))[:_GUESSES_TRIED]
        if asked in ("reply", "json"):
            return self._of_replies(self._as_pair(profile, guesses[0]) if guesses else options)
        if found := self._first_closed_set(guesses, must_succeed=bool(asked) or not reads_as_text):
            return found
        if asked:
            raise self._no_label_column(profile)
        return Survey(None, options, findings=self._findings)

    def _named(self, profile: Profile, label: str) -> DataOptions:
        """Returns the options with the text's column, for the label column that the user named."""
        if profile.columns and not profile.find(label):
            cause = f"data.label_column is {label!r}, but there is no such column."
            raise unclear(cause, list(profile.columns), profile.where, "label_column", "Name one of them.")
        return self._with_label(profile, profile.find(label) or label) or self._options

    def _with_label(self, profile: Profile, label: str) -> DataOptions | None:
        """Returns the options that predict a column, or None if no other column holds a text."""
        options = self._options.model_copy(update={"label_column": label})
        if options.text_column or options.prompt_template:
            return options
        if not (text := profile.text_column([label])):
            return None
        by_name = reading_of(profile.columns, options)  # which lets each member of a zip have its own usual name
        is_enough = by_name and by_name.text == text and not is_numbered(text) and reading_of([text], DataOptions())
        return options if is_enough else options.model_copy(update={"text_column": text})

    def _guesses(self, profile: Profile, *, reads_as_text: bool) -> Iterator[DataOptions]:
        """Yields the options for each column that may hold the labels: by its name or, failing that, its values."""
        taken = list(map(profile.find, self._options.columns))
        labels = [name for name in label_names(profile.columns) if name not in taken]
        if not labels:
            if not taken and (reads_as_text or len(profile.columns_with_few_values((), _ROWS_EACH)) > 1):
                taken = [profile.text_column(())]  # a text that repeats is still the text
            labels = profile.columns_with_few_values(taken, _ROWS_EACH_BESIDE_DOCUMENTS)
            if not reads_as_text or (self._asked and not labels):
                labels = profile.columns_with_few_values(taken, _ROWS_EACH)
            if len(labels) > 1 and not reads_as_text:
                cause = f"any of {listed(labels)} may hold the labels."
                raise unclear(cause, list(profile.columns), profile.where, "label_column", "Set data.label_column.")
            labels = labels if len(labels) == 1 else []
        yield from filter(None, (self._with_label(profile, label) for label in labels))

    def _first_closed_set(self, guesses: list[DataOptions], *, must_succeed: bool) -> Survey | None:
        """Tries each guess. If none holds, it raises the first one's error, or warns that the file stays text."""
        errors = []
        for options in guesses:
            try:
                found = self._of_labels(options)
            except DataError as error:
                errors.append(error)
                continue
            if not label_names([options.label_column or ""]):
                how = f"{options.label_column!r} has few different values, so it is taken for the label."
                self._findings.note(self._file, f"{how} If it is not, set data.text_column or data.label_column.")
            return found
        if errors and must_succeed:
            raise errors[0]
        if errors:
            self._findings.warnings.append(f"{errors[0].message} As it is, only the text is trained.")
        return None

    def _of_labels(self, options: DataOptions) -> Survey:
        """Counts the labels that these options give, and raises an error unless they are a closed set."""
        counts: Counter[str] = Counter()
        findings, documents = Findings(), 0
        for item in read_items(self._source, options, findings):
            if not isinstance(item, Conversation):
                documents += 1
                continue
            label = item.messages[-1].content
            counts[label] += 1
            if len(counts) > MAX_LABELS or len(label) > MAX_LABEL_CHARS:
                break
        param = "data.label_column" if options.label_column else "task"
        what = f"the values in {options.label_column!r}" if options.label_column else "the replies"
        if any(SEVERAL_LABELS in warning for warning in findings.warnings):
            cure = 'Give each row one label, or train an object such as {"labels": […]} as the reply.'
            raise self._file.error(f"{what} cannot be labels, since {SEVERAL_LABELS}. {cure}", param)
        reason = why_not_closed(counts)
        if not reason and not self._asked and documents > counts.total():
            reason = "most of the data is documents that have none"
        if reason:
            cure = "Set data.label_column to a column of a few short labels, or set task to 'reply' for free replies."
            raise self._file.error(f"{what} cannot be labels, since {reason}. {cure}", param)
        return Survey("label", options, labels=commonest_first(counts), findings=self._findings)

    def _of_replies(self, options: DataOptions) -> Survey:
        """Learns the replies' shape if they are objects, and otherwise leaves them as free replies."""
        if self._asked == "reply":
            return Survey("reply", options)
        shape, rows, objects = Shape(), 0, 0
        for item in read_items(self._source, options, Findings()):
            rows += 1
            if isinstance(item, Conversation) and (reply := read_reply(item.messages[-1].content)):
                shape.add(reply)
                objects += bool(self._asked) or sum(m.role == "assistant" and m.trained for m in item.messages) == 1
            if rows == _ROWS_TO_GIVE_UP and not self._asked and 2 * objects < rows:
                return Survey(None, options)
        if objects and (self._asked or objects >= _LEAST_OBJECTS * rows):
            schema = shape.schema()
            return Survey("json", options, json_schema=schema, reorders_keys=shape.orders_disagree)
        if self._asked:
            cure = "Write each as {…}, name their column in data.completion_column, or set task to 'reply'."
            raise self._file.error(f"the task 'json' needs replies that are JSON objects, and none is. {cure}", "task")
        if 2 * objects >= rows > 0:
            cause = f"only {objects:,} of the {rows:,} examples have one JSON object as their reply"
            cure = "To keep the model to their shape, mend the others, or set task to 'json', which skips them."
            self._findings.warn(self._file, f"{cause}, so all are trained as free replies. {cure}")
        return Survey(None, options, findings=self._findings)

    def _text_with_objects(self, profile: Profile) -> DataOptions | None:
        """Returns the options that reply to a text with the objects in another column, if there is just one such."""
        columns = profile.columns_of_objects()
        guess = self._with_label(profile, columns[0]) if len(columns) == 1 else None
        return guess and self._as_pair(profile, guess)

    def _as_pair(self, profile: Profile, guess: DataOptions) -> DataOptions:
        """Returns the options that train a guessed label column as a free reply to the text."""
        reply = guess.label_column
        prompt = None if guess.prompt_template else guess.text_column or profile.text_column([reply])
        columns = {"text_column": None, "label_column": None, "prompt_column": prompt, "completion_column": reply}
        return guess.model_copy(update=columns)

    def _no_label_column(self, profile: Profile) -> DataError:
        if not profile.columns:
            next(read_items(self._source, self._options, Findings()), None)  # raises any fault that hid the columns
            cure = "Give it a table with a column of texts and a column of labels, or leave task out."
            return self._file.error(f"the task 'label' needs labelled rows, and this has none. {cure}", "task")
        cause, cure = "it is not clear which column holds the labels.", "Set data.label_column, or leave task out."
        return unclear(cause, list(profile.columns), profile.where, "label_column", cure)
