"""Finds the task that a file serves, and the columns that serve it, before the file is tokenized."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from tiletune.engine.data.detection import several
from tiletune.engine.data.detection.joining import columns_of_text
from tiletune.engine.data.detection.json_shape import Schema, Shape, read_reply
from tiletune.engine.data.detection.profile import Profile, profile_of
from tiletune.engine.data.detection.prompts import Prompts, context_columns
from tiletune.engine.data.detection.texts import Texts
from tiletune.engine.data.formats.decoding import HEAD_BYTES
from tiletune.engine.data.formats.plain_text import labels_in_lines
from tiletune.engine.data.items import Conversation, Findings, Item, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prompt_template import joining, template_names
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.rows import labels as label_sets
from tiletune.engine.data.rows.examples import LONG_LABEL, SEVERAL_LABELS, Fields
from tiletune.engine.data.rows.fields import reading_of, two_named, unclear
from tiletune.engine.data.rows.labels import MAX_LABEL_CHARS, MAX_LABELS, NO_LABELS, are_strays
from tiletune.engine.data.rows.names import PLAIN_PROMPTS, among, folded, is_numbered, label_names, listed, twins
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import TaskName

_LEAST_OBJECTS = 0.9  # the share of the replies that makes the task `json`
_ROWS_TO_GIVE_UP = 1000  # after which a file that has few objects is read no further
_SPELLINGS_COUNTED = 3 * MAX_LABELS
_GUESSES_TRIED = _HEADERS_TRIED = 3  # each costs a pass over the file
# A column whose name says nothing holds labels if each value fills so many rows. It takes more to overrule a reading.
_ROWS_EACH, _ROWS_EACH_BESIDE_DOCUMENTS = 2, 5
_FOR_TEXT_ALONE = "To train on the text alone, set task to 'text', or set data.text_column and no other column."


@dataclass
class Survey:
    """Says how a file is to be read."""

    task: TaskName | None  # None where the examples decide it: `text` if all are documents, and else `reply`
    options: DataOptions  # with the columns that were found
    labels: tuple[str, ...] = ()  # of the whole file, the commonest first
    texts: Texts = field(default_factory=Texts)  # that have those labels
    json_schema: Schema | None = None
    reorders_keys: bool = False  # whether the replies' keys come in orders that disagree
    has_several_tables: bool = False  # whether those of a zip were held to the same columns
    varying_roles: tuple[str, ...] = ()  # the options, such as text_column, for which each table has its own name
    findings: Findings = field(default_factory=Findings)  # notes, warnings and the columns of context


def survey(
    source: Source,
    options: DataOptions,
    asked: TaskName | None,
    *,
    held_out: bool = False,
    has_labels: bool = False,
    matches_tables: bool = True,
) -> Survey:
    """Finds a file's task, or checks that it serves the one that is `asked`. Raises DataError if it does not.

    Rows that are hidden or marked for testing count only if the file itself is `held_out` from training. For a
    model that `has_labels` already, a file may bring just one. A zip to train on `matches_tables`, so that all must
    have the columns that are chosen. Without that, the longest table chooses, and one that lacks them is skipped.
    """
    if options.label_column and asked not in (None, "label"):
        message = f"data.label_column implies the task 'label', not {asked!r}. Leave one of them out."
        raise DataError(message, param="task")
    asked = "label" if options.label_column else asked
    if asked == "text" or (options.text_column and not asked):
        return Survey("text", options)
    findings = Findings()
    tables = several.tables_of(source, options, findings) if matches_tables and not held_out else []
    if len(tables) > 1:
        found = _of_several(source, options, asked, has_labels, tables)
    else:
        profile = profile_of(source, options, held_out=held_out)
        found = _Surveyor(source, options, asked, held_out, has_labels, profile).survey()
    if tables and (found.task or any(table.has_conversations for table in tables)):
        several.check_none_is_lost(findings)
    return found


def _of_several(
    source: Source, options: DataOptions, asked: TaskName | None, has_labels: bool, tables: list[Profile]
) -> Survey:
    """Lets each different header propose the columns, and takes the first proposal that every table can serve.

    If some table names its labels as such, only those that do may propose. So a file that lacks the labels is refused,
    and neither another of its columns nor its bare texts are learnt in their place.
    """
    named = [table for table in tables if table.has_conversations] or [t for t in tables if label_names(t.columns)]
    headers: dict[frozenset[str], Profile] = {}
    for table in named or sorted(tables, key=lambda table: table.is_table and not table.has_header):
        headers.setdefault(frozenset(map(folded, table.columns)), table)
    refusals: list[DataError] = []
    errors: list[DataError] = []
    as_documents = None
    for table in islice(headers.values(), _HEADERS_TRIED):
        surveyor = _Surveyor(source, options, asked, False, has_labels, table, tables)
        try:
            found = surveyor.survey()
        except DataError as error:
            (refusals if surveyor.is_refused else errors).append(error)
            continue
        found.has_several_tables, found.varying_roles = True, several.varying_roles(found.options, tables)
        if (found.task or table.has_conversations) and (named or not refusals):
            return found
        as_documents = as_documents or found
    if refusals or errors or not as_documents:
        raise (refusals or errors)[0]
    return as_documents


class _Surveyor:
    """Looks at one file: first at its columns, and then at the labels or the replies that they give."""

    def __init__(
        self,
        source: Source,
        options: DataOptions,
        asked: TaskName | None,
        held_out: bool,
        has_labels: bool,
        profile: Profile,
        tables: Sequence[Profile] = (),
    ) -> None:
        self._source, self._options, self._asked, self._held_out = source, options, asked, held_out
        self._file, self._findings = Where(source.name), Findings()
        self._has_labels = has_labels
        self._profile, self._tables = profile, tables
        self.is_refused = False  # whether one of the zip's other `tables` lacks a column that this one proposes

    def survey(self) -> Survey:
        found = self._find()
        found.findings = self._findings
        if not self._held_out and (self._profile.has_conversations or found.options.completion_column):
            self._findings.detect(context_columns=context_columns(self._source, found.options) or None)
        if found.options.prompt_template and not self._options.prompt_template:
            columns = listed(template_names(found.options.prompt_template))
            cure = "To use only one, set data.text_column."
            self._findings.note(self._file, f"the prompt joins the columns {columns}. {cure}")
        return found

    def _find(self) -> Survey:
        options, asked, profile = self._options, self._asked, self._profile
        self._check_template()
        if profile.has_conversations or options.completion_column:
            return self._of_labels(options) if asked == "label" else self._of_replies(options)
        if options.label_column:
            return self._of_labels(self._named(options.label_column))
        as_text = reading_of(profile.columns, options)
        if asked != "label" and (asked or not as_text) and (pair := self._text_with_objects()):
            return self._of_replies(pair)
        guesses = list(islice(self._guesses(reads_as_text=as_text is not None), _GUESSES_TRIED))
        if asked in ("reply", "json"):
            return self._of_replies(self._as_pair(guesses[0]) if guesses else options)
        if found := self._first_closed_set(guesses, may_be_blank=as_text is not None and not asked):
            return found
        if asked:
            raise self._no_label_column()
        if not profile.columns and not options.format:
            self._check_lines()
        if as_text and as_text.text and (lost := profile.possible_answers(as_text.text)):
            cause = f"{listed(lost)} may hold the answer to {as_text.text!r}, and would not be learnt."
            cure = "To learn one, set data.label_column, or data.prompt_column and data.completion_column."
            raise self._unclear(cause, "label_column", f"{cure} {_FOR_TEXT_ALONE}")
        return Survey(None, options)

    def _for_all_tables(self, options: DataOptions) -> DataOptions:
        """Returns the options by which all tables are read alike. Raises an error if one of them cannot be."""
        try:
            if self._tables and (options.label_column or options.completion_column):
                return several.for_all_tables(options, self._options, self._tables)
            several.check_replies(self._tables)
        except DataError:
            self.is_refused = True
            raise
        return options

    def _items(self, options: DataOptions, findings: Findings) -> Iterator[Item]:
        return read_items(self._source, options, findings, held_out=self._held_out)

    def _unclear(self, cause: str, option: str, cure: str) -> DataError:
        return unclear(cause, list(self._profile.columns), self._profile.where, option, cure)

    def _check_template(self) -> None:
        """Refuses a template that names a column which no row has. In a record, it would pass for a blank."""
        template, profile = self._options.prompt_template, self._profile
        for name in template_names(template) if template and profile.columns else ():
            if not profile.find(name):
                cause = f"data.prompt_template names {name!r}, but there is no such column."
                raise self._unclear(cause, "prompt_template", "Name one of them in data.prompt_template.")

    def _check_lines(self) -> None:
        """Refuses a text file of labelled lines, which as one document would teach no labels."""
        with self._source.path.open("rb") as file:
            head = file.read(HEAD_BYTES).decode(errors="replace")
        if found := labels_in_lines(head):
            cause = f"{found[0]}, and as one document the file would teach no labels."
            raise self._file.error(
                f"{cause} To learn them, {found[1]}. To train it as it is, set task to 'text'.", "task"
            )

    def _named(self, label: str) -> DataOptions:
        """Returns the options with the text's column, for the label column that the user named."""
        if self._profile.columns and not self._profile.find(label):
            cause = f"data.label_column is {label!r}, but there is no such column."
            raise self._unclear(cause, "label_column", "Name one of them.")
        return self._with_label(self._profile.find(label) or label) or self._options

    def _with_label(self, label: str) -> DataOptions | None:
        """Returns the options that predict a column, or None if no other column holds a text."""
        options, profile = self._options.model_copy(update={"label_column": label}), self._profile
        if options.text_column or options.prompt_template:
            return options
        if not (text := profile.text_column([label])):
            return None
        if twins(text, profile.columns):
            raise two_named(text, list(profile.columns), profile.where, "text_column", "Set data.text_column.")
        if len(texts := columns_of_text(self._source, self._options, profile, text, label)) > 1:
            return options.model_copy(update={"prompt_template": joining(texts)})
        by_name = reading_of(profile.columns, options)  # which lets each member of a zip have its own usual name
        is_enough = by_name and by_name.text == text and not is_numbered(text) and reading_of([text], DataOptions())
        return options if is_enough else options.model_copy(update={"text_column": text})

    def _guesses(self, *, reads_as_text: bool) -> Iterator[DataOptions]:
        """Yields the options for each column that may hold the labels: by its name or, failing that, its values."""
        profile = self._profile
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
                raise self._unclear(cause, "label_column", "Set data.label_column.")
            labels = labels if len(labels) == 1 else []
        if labels and twins(labels[0], profile.columns):
            raise two_named(labels[0], list(profile.columns), profile.where, "label_column", "Set data.label_column.")
        yield from filter(None, map(self._with_label, labels))

    def _first_closed_set(self, guesses: list[DataOptions], *, may_be_blank: bool) -> Survey | None:
        """Tries each guess, and raises the first one's error if none holds. A blank column loses nothing."""
        errors = []
        for options in guesses:
            try:
                found = self._of_labels(options)
            except DataError as error:
                is_blank = not self._profile.columns[options.label_column or ""].filled and NO_LABELS in error.message
                errors += [] if is_blank and may_be_blank else [error]
                continue
            if not label_names([options.label_column or ""]):
                how = f"{options.label_column!r} has few different values, so it is taken for the label."
                self._findings.note(self._file, f"{how} If it is not, set data.text_column or data.label_column.")
            return found
        if errors:
            raise errors[0]
        return None

    def _of_labels(self, options: DataOptions) -> Survey:
        """Counts the labels that these options give, and raises an error unless they are a closed set."""
        options = self._for_all_tables(options)
        counts: Counter[str] = Counter()
        files_by_label: defaultdict[str, set[str]] = defaultdict(set)
        findings, prompts, texts, documents = Findings(), Prompts(), Texts(), 0
        for item in self._items(options, findings):
            if not isinstance(item, Conversation):
                documents += 1
                continue
            label = item.messages[-1].content
            counts[label] += 1
            files_by_label[label].add(item.where.file)
            texts.add(item)
            if not prompts.are_sound:
                prompts.add(item)
            if len(counts) > _SPELLINGS_COUNTED or len(label) > MAX_LABEL_CHARS:
                break
        counts, skipped = label_sets.merged(counts), findings.skipped.reasons
        spellings = several.respelled(files_by_label, counts, self._tables) if self._tables else {}
        for spelling, label in spellings.items():
            counts[label] += counts.pop(spelling)
        reason = None if self._has_labels and len(counts) == 1 else label_sets.why_not_closed(counts)
        if skipped[SEVERAL_LABELS]:
            reason = "a row has several labels in a list or an object, and a model gives only one"
        elif (long := skipped[LONG_LABEL]) and (reason or not are_strays(long, long + counts.total())):
            reason = f"{long:,} of them are over {MAX_LABEL_CHARS} characters long"
        elif not reason and not self._asked and documents > counts.total():
            reason = "most of the data is documents that have none"
        if reason:
            raise self._no_labels(options.label_column, reason)
        self._check(prompts, options, may_repeat=False)
        if spellings:
            pairs = ", ".join(f"{spelling!r} as {label!r}" for spelling, label in islice(spellings.items(), 5))
            self._findings.note(self._file, f"labels that the files spell differently are read as one: {pairs}.")
        return Survey("label", options, labels=label_sets.commonest_first(counts), texts=texts)

    def _no_labels(self, column: str | None, reason: str) -> DataError:
        cure = "Set data.label_column to a column of a few short labels, or set task to 'reply' for free replies."
        if not column:
            return self._file.error(f"the replies cannot be labels, since {reason}. {cure}", "task")
        cause = f"the values in {column!r} cannot be labels, since {reason}."
        return self._unclear(cause, "label_column", cure if self._asked else f"{cure} {_FOR_TEXT_ALONE}")

    def _check(self, prompts: Prompts, found: DataOptions, *, may_repeat: bool) -> None:
        """Refuses prompts from which no answer can follow. A column that the user names is taken to be meant.

        So are dates and ids in a column whose own name says that it is the prompt.
        """
        options, fields = self._options, reading_of(self._profile.columns, found) or Fields()
        is_meant = bool(options.text_column or options.prompt_column or options.prompt_template)
        is_meant = is_meant or (self._asked is not None and self._profile.has_conversations)
        is_named = bool(among(fields.question, PLAIN_PROMPTS))
        if not (fault := prompts.fault(may_repeat=may_repeat and is_meant, may_be_ids=is_meant or is_named)):
            return
        option, answer = ("text_column", "label_column") if fields.label else ("prompt_column", "completion_column")
        column, reply = fields.text or fields.prompt, fields.label or fields.completion
        cure = f"If the text is in another column, name that in data.{option}, and the answer's in data.{answer}."
        if self._profile.has_conversations and may_repeat:
            cure += " If these prompts are meant, set task to 'reply' or 'json'."
        elif column and not prompts.fault(may_repeat=may_repeat, may_be_ids=True):
            cure += f" If these prompts are meant, set data.{option} to {column!r} and data.{answer} to {reply!r}."
        raise self._unclear(f"{fault}, so no answer can be learnt from them.", option, cure)

    def _of_replies(self, options: DataOptions) -> Survey:
        """Learns the replies' shape if they are objects, and otherwise leaves them as free replies."""
        options = self._for_all_tables(options)
        shape, prompts, rows, objects = Shape(), Prompts(), 0, 0
        for item in self._items(options, Findings()):
            rows += 1
            if isinstance(item, Conversation) and not prompts.are_sound:
                prompts.add(item)
            if self._asked == "reply":
                if prompts.are_sound or rows >= _ROWS_TO_GIVE_UP:
                    break
            elif isinstance(item, Conversation) and (reply := read_reply(item.messages[-1].content)):
                shape.add(reply)
                objects += bool(self._asked) or sum(m.role == "assistant" and m.trained for m in item.messages) == 1
            has_few_objects = rows >= _ROWS_TO_GIVE_UP and not self._asked and 2 * objects < rows
            if has_few_objects and not prompts.fault(may_repeat=False, may_be_ids=True):  # sorted rows may repeat long
                break
        self._check(prompts, options, may_repeat=True)
        if self._asked == "reply":
            return Survey("reply", options)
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
        return Survey(None, options)

    def _text_with_objects(self) -> DataOptions | None:
        """Returns the options that reply to a text with the objects in another column, if there is just one such."""
        columns = self._profile.columns_of_objects()
        guess = self._with_label(columns[0]) if len(columns) == 1 else None
        return guess and self._as_pair(guess)

    def _as_pair(self, guess: DataOptions) -> DataOptions:
        """Returns the options that train a guessed label column as a free reply to the text."""
        reply = guess.label_column
        prompt = None if guess.prompt_template else guess.text_column or self._profile.text_column([reply])
        columns = {"text_column": None, "label_column": None, "prompt_column": prompt, "completion_column": reply}
        return guess.model_copy(update=columns)

    def _no_label_column(self) -> DataError:
        if not self._profile.columns:
            next(self._items(self._options, Findings()), None)  # raises any fault that hid the columns
            cure = "Give it a table with a column of texts and a column of labels, or leave task out."
            return self._file.error(f"the task 'label' needs labelled rows, and this has none. {cure}", "task")
        cause, cure = "it is not clear which column holds the labels.", "Set data.label_column, or leave task out."
        return self._unclear(cause, "label_column", cure)
