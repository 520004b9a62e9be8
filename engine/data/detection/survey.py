"""Finds the task that a file serves, and the columns that serve it, before the file is tokenized."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from tiletune.engine.data.detection import candidates, several
from tiletune.engine.data.detection.implied import LABELLED, implied_columns, implied_task
from tiletune.engine.data.detection.joining import columns_of_text
from tiletune.engine.data.detection.json_shape import Schema, Shape, read_reply
from tiletune.engine.data.detection.labelled_files import label_folders, with_named_format
from tiletune.engine.data.detection.offers import Replies
from tiletune.engine.data.detection.pairs import are_mostly_pairs, is_pair
from tiletune.engine.data.detection.profile import Profile, profile_of
from tiletune.engine.data.detection.prompts import Prompts, context_columns
from tiletune.engine.data.detection.readers import Answers
from tiletune.engine.data.detection.texts import Texts
from tiletune.engine.data.detection.values import meaning_of
from tiletune.engine.data.formats.conll import MARKED_TAG, OUTSIDE
from tiletune.engine.data.items import Conversation, Findings, Item, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prompt_template import joining, template_names
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.rows import labels as label_sets
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.examples import Fields
from tiletune.engine.data.rows.fields import reading_of, two_named, unclear
from tiletune.engine.data.rows.labels import (
    LONG_LABEL,
    MAX_LABEL_CHARS,
    MAX_LABELS,
    NO_LABELS,
    SEVERAL_LABELS,
    are_strays,
)
from tiletune.engine.data.rows.names import PLAIN_PROMPTS, among, folded, is_numbered, label_names, listed, twins
from tiletune.engine.errors import DataError
from tiletune.engine.text.answers import spans_in, tags_in
from tiletune.engine.text.task import TaskName

_LEAST_OBJECTS = 0.9  # the share of the replies that makes the task `json`
_ROWS_TO_GIVE_UP = 1000  # after which a file that has few objects is read no further
_SPELLINGS_COUNTED = 3 * MAX_LABELS
_MANY_TAGS = 20  # fewer may well each be in one row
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
    asked = implied_task(options, asked)
    if asked == "text" or (options.text_column and not asked and not options.labelling):
        return Survey("text", options)
    if asked in (None, *LABELLED):
        options = with_named_format(source, options)
    findings = Findings()
    tables = several.tables_of(source, options, findings) if matches_tables and not held_out else []
    if len(tables) > 1:
        found = _of_several(source, options, asked, has_labels, tables)
    else:
        profile = profile_of(source, options, held_out=held_out)
        if more := implied_columns(source, options, asked, profile):
            options = options.model_copy(update=more)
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
        self._source, self._options, self._held_out = source, options, held_out
        self._asked = asked or ("label" if options.label_column else None)
        self._is_open = not asked  # whether the answers' own look decides the task
        self._is_earlier = options.known.is_earlier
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
        if options.answer_columns:
            return self._of_columns([self._column(name, "answer_columns") for name in options.answer_columns])
        if found := self._of_preferences():
            return found
        if pair := self._query_with_passage():
            return self._of_cells("search", pair)
        if profile.has_conversations or options.completion_column:
            if asked in LABELLED:
                return self._of_labels(options) if asked == "label" else self._of_cells(asked, options)
            return self._of_replies(options)
        if options.label_column:
            label = self._column(options.label_column, "label_column")
            return self._of_answers(self._with_label(label) or options.model_copy(update={"label_column": label}))
        self._check_text_is_not_nested()
        if found := self._by_look():
            return found
        as_text = reading_of(profile.columns, options)
        if asked not in LABELLED and (asked or not as_text) and (pair := self._text_with_objects()):
            return self._of_replies(pair)
        guesses = list(islice(self._guesses(reads_as_text=as_text is not None), _GUESSES_TRIED))
        if asked in ("reply", "json"):
            return self._of_replies(self._as_pair(guesses[0]) if guesses else options)
        if found := self._first_closed_set(guesses, may_be_blank=as_text is not None and not asked):
            return found
        if found := self._of_the_only_other_column():
            return found
        if asked:
            raise self._no_label_column()
        if not profile.columns and (folders := label_folders(self._source)):
            cure = "To learn each document's folder as its label, set task to 'label'."
            self._findings.note(self._file, f"the names of the folders, {listed(folders[:5])}, are not learnt. {cure}")
        if as_text and as_text.text and (lost := profile.possible_answers(as_text.text)):
            cause = f"{listed(lost)} may hold the answer to {as_text.text!r}, and would not be learnt."
            cure = "To learn one, set data.label_column, or data.prompt_column and data.completion_column."
            raise self._unclear(cause, "label_column", f"{cure} {_FOR_TEXT_ALONE}")
        return Survey(None, options)

    def _for_all_tables(self, options: DataOptions) -> DataOptions:
        """Returns the options by which all tables are read alike. Raises an error if one of them cannot be."""
        try:
            if self._tables and options.answer_columns:
                return several.with_all_columns(options, self._tables)
            if self._tables and (options.label_column or options.completion_column):
                if options.known.cells:  # whose columns are settled
                    return several.for_all_tables(options, options, self._tables)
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

    def _column(self, name: str, option: str) -> str:
        """Returns the file's spelling of a column that the user named."""
        if self._profile.columns and not self._profile.find(name):
            cause = (
                f"data.{option} {'is' if option == 'label_column' else 'has'} {name!r}, but there is no such column."
            )
            raise self._unclear(cause, option, "Name one of them.")
        return self._profile.find(name) or name

    def _check_text_is_not_nested(self) -> None:
        """Asks for the path to the text, if records have labels beside objects with strings in them."""
        profile = self._profile
        if self._options.columns or not label_names(profile.columns) or reading_of(profile.columns, self._options):
            return
        if paths := candidates.nested_texts(profile):
            cure = f"Set data.text_column to its path, such as {paths[0]!r}, and data.label_column to the answer's."
            cause = "the text seems to lie within an object."
            raise unclear(cause, [*profile.columns, *paths], profile.where, "text_column", cure)

    def _answers(self, options: DataOptions) -> Answers:
        return Answers(self._source, options, self._findings, self._held_out)

    def _of_preferences(self) -> Survey | None:
        """Reads preference pairs, if they are asked for, or if most rows have a rejected reply."""
        has_column = among(self._profile.columns, names.REJECTED) and not self._is_earlier
        if self._asked != "preference" and (self._asked or not has_column):
            return None
        options, findings = self._options.knowing(has_pairs=True), Findings()
        is_readable = self._profile.has_conversations or options.completion_column
        items = self._items(options, findings) if is_readable else ()
        if any(map(is_pair, items)) if self._asked else are_mostly_pairs(items, findings):
            return Survey("preference", self._for_all_tables(options))
        if not self._asked:
            return None
        why = "".join(f" A row is skipped if {reason}." for reason, _ in findings.skipped.reasons.most_common(1))
        cure = "Give each row a 'prompt', a 'chosen' reply and a 'rejected' one, or leave task and method out."
        raise self._file.error(f"the task 'preference' needs pairs of replies, and this has none.{why} {cure}", "task")

    def _query_with_passage(self) -> DataOptions | None:
        """Returns the options for `search`, if it is asked for, or if the columns can mean nothing else."""
        options, profile, is_asked = self._options, self._profile, self._asked == "search"
        is_free = not (self._asked or options.columns or profile.has_conversations or label_names(profile.columns))
        if not is_asked and not is_free:
            return None
        query, passage = candidates.pair_columns(profile, is_asked=is_asked)
        query = None if options.prompt_template else options.prompt_column or options.text_column or query
        passage = options.completion_column or options.label_column or passage
        if (query or options.prompt_template) and passage and query != passage:
            columns = {"text_column": None, "label_column": None, "prompt_column": query, "completion_column": passage}
            return options.model_copy(update=columns)
        if is_asked and not profile.has_conversations:
            cause = "it is not clear which columns hold the queries and their passages."
            if not profile.columns:
                raise self._no_label_column()
            raise self._unclear(cause, "prompt_column", "Set data.prompt_column and data.completion_column.")
        return options if is_asked else None

    def _by_look(self) -> Survey | None:
        """Finds an answer that no usual name need point to: spans, a column for each tag, or a number if asked."""
        profile, asked = self._profile, self._asked
        named = [name for name in label_names(profile.columns) if profile.columns[name].sample]
        if asked in (None, "spans") and (marked := candidates.span_columns(profile)):
            labels = [name for name in named if not candidates.holds_sets(profile.columns[name]) and name not in marked]
            if asked or not labels:
                return self._of_spans(self._only(marked, "spans"))
            cure = "To learn those instead, set task to 'spans'."
            self._findings.note(self._file, f"{marked[0]!r} has spans, which are not learnt beside labels. {cure}")
        elif asked == "spans":
            cure = "Set data.label_column to a column of offsets or of tags, or data.answer_columns to those of values."
            raise (
                self._unclear("no column holds spans.", "label_column", cure)
                if profile.columns
                else self._no_label_column()
            )
        elif asked == "number" and (numbers := candidates.number_columns(profile)):
            guess = self._with_label(self._only(numbers, "number"))
            return self._of_cells("number", guess) if guess else None
        elif asked in (None, "tags") and (flags := candidates.flag_columns(profile)):
            others = profile.columns_with_few_values([*flags, profile.text_column(flags)], _ROWS_EACH_BESIDE_DOCUMENTS)
            plural = list(filter(names.is_plural, profile.columns))
            if not plural and (set(named) <= set(flags) if asked else not named and not others):
                cure = "To learn only some, set data.answer_columns, or data.label_column for one."
                self._findings.note(self._file, f"each of {listed(flags)} says whether a row has that label. {cure}")
                return self._of_columns(flags)
            if not plural and not named:
                cause = f"the answer may be in {listed(others)}, or be a tag for each of {listed(flags)}."
                raise self._unclear(cause, "label_column", "Set data.label_column, or data.answer_columns for tags.")
        return None

    def _only(self, columns: Sequence[str], what: str) -> str:
        if len(columns) > 1:
            raise self._unclear(
                f"any of {listed(columns)} may hold the {what}.", "label_column", "Set data.label_column."
            )
        return columns[0]

    def _of_the_only_other_column(self) -> Survey | None:
        """Takes the one column beside a text for its answer, if it holds tags or numbers."""
        profile, asked = self._profile, self._asked
        text = profile.find(self._options.text_column) or profile.text_column(())
        others = profile.possible_answers(text) if text and asked in (None, "tags") else []
        is_crawl = not asked and among(profile.columns, ["url"])  # where a number more likely rates the page
        if is_crawl or len(others) != 1 or not (guess := self._with_label(others[0])):
            return None
        column = profile.columns[others[0]]
        is_tags = asked or candidates.holds_tags(column)
        if not is_tags and meaning_of(candidates.cells_of(column), others[0], self._file).task == "label":
            return None
        found = self._of_answers(guess)
        self._findings.note(self._file, f"{others[0]!r} is taken for the answer. {_FOR_TEXT_ALONE}")
        return found

    def _of_answers(self, options: DataOptions) -> Survey:
        """Reads `label_column` for the task that is asked, or else for the one that its cells pose."""
        name, asked = options.label_column or "", self._asked
        column = self._profile.columns.get(name)
        if asked == "spans" or (self._is_open and column and candidates.holds_spans(self._profile, name)):
            return self._of_spans(name)
        if asked in ("tags", "number"):
            return self._of_cells(asked, options)
        is_plain = self._is_earlier or not column or not candidates.holds_sets(column)
        return self._of_labels(options) if is_plain else self._of_sets(options)

    def _of_spans(self, column: str) -> Survey:
        options = self._options
        text = options.text_column or (
            None if options.prompt_template else candidates.marked_text(self._profile, column)
        )
        return self._of_cells("spans", options.model_copy(update={"text_column": text, "label_column": column}))

    def _of_sets(self, options: DataOptions) -> Survey:
        """Reads lists, maps or flags: as labels if each row has just one, and otherwise as tags."""
        if self._is_open:
            as_tags = Answers(self._source, options, Findings(), self._held_out).options_for("tags")
            rows = (
                item.messages[-1].content for item in self._items(as_tags, Findings()) if isinstance(item, Conversation)
            )
            if any(len(tags_in(answer)) != 1 for answer in rows):
                return self._of_cells("tags", options)
        return self._of_labels(self._answers(options).options_for("label"))

    def _of_columns(self, columns: Sequence[str]) -> Survey:
        """Reads several columns as one answer: tags, spans if their values occur in the text, or else an object."""
        options, profile, asked = self._options, self._profile, self._asked
        are_flags = bool(profile.columns) and candidates.are_flags(profile, columns)
        if not options.text_column and not options.prompt_template:
            guess = self._with_label(columns[0]) if are_flags else None
            template = guess and guess.prompt_template
            text = None if template else profile.text_column(columns)
            options = options.model_copy(update={"text_column": text, "prompt_template": template})
        options = options.model_copy(update={"answer_columns": tuple(columns)})
        are_repeats = len(columns) > 1 and all(
            names.letters_of(name)[:1] in (["tag"], ["tags"], ["label"], ["labels"]) for name in columns
        )
        if asked == "label" or (not asked and (are_flags or are_repeats)):
            return self._of_sets(options)
        if not asked and not options.prompt_template and self._answers(options).occur_in_the_text():
            asked = "spans"
            cure = "To have them written as an object, set task to 'json'."
            self._findings.note(self._file, f"the answers occur in the text, so they are learnt as spans. {cure}")
        if asked in ("tags", "spans"):
            return self._of_cells(asked, options)
        return self._of_replies(self._answers(options).options_for("json"))

    def _of_cells(self, task: TaskName, options: DataOptions) -> Survey:
        """Reads the answers of a task for encoders, and raises an error unless most rows have one."""
        options = self._for_all_tables(self._answers(options).options_for(task))
        counts: Counter[str] = Counter()
        findings, prompts, texts = Findings(), Prompts(), Texts()
        for item in self._items(options, findings):
            if isinstance(item, Conversation):
                texts.add(item)
                if not prompts.are_sound:
                    prompts.add(item)
                if task in ("tags", "spans"):
                    answer = item.messages[-1].content
                    counts.update(tags_in(answer) if task == "tags" else (span.label for span in spans_in(answer)))
        counts, answer = label_sets.merged(counts), listed(options.labelling or [options.completion_column or "reply"])
        reason = None
        if not texts.rows or (task in ("tags", "spans") and not counts):
            reason = next(
                (f"a row is skipped if {why}" for why, _ in findings.skipped.reasons.most_common(1)), "it is blank"
            )
        elif len(counts) > MAX_LABELS:
            reason = f"it has over {MAX_LABELS:,} different labels"
        elif self._is_open and len(counts) > _MANY_TAGS and 2 * len(counts) > counts.total():
            reason = f"most of its {len(counts):,} labels are in just one row"
        if reason:
            cure = "Mend it, or name another column." + ("" if self._asked else f" {_FOR_TEXT_ALONE}")
            option = (
                "answer_columns"
                if options.answer_columns
                else "completion_column"
                if task == "search"
                else "label_column"
            )
            raise self._unclear(f"the task {task!r} can learn nothing from {answer}, since {reason}.", option, cure)
        if task != "spans":  # where a bare number or date may well be the text
            self._check(prompts, options, may_repeat=False)
        return Survey(task, options, labels=label_sets.commonest_first(counts), texts=texts)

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
        if not self._is_earlier:
            plural = [name for name in profile.free(taken) if names.is_plural(name) and profile.columns[name].filled]
            labels = list(dict.fromkeys([*plural, *labels] if self._asked == "tags" else [*labels, *plural]))
            self._check_tags_have_no_rival(labels, taken)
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

    def _check_tags_have_no_rival(self, labels: Sequence[str], taken: Sequence[str | None]) -> None:
        """Refuses to guess if only `tags` is named as labels, since exports have that beside the column that counts."""
        profile = self._profile
        if self._asked or len(labels) != 1 or names.words_of(labels[0])[-1] != "tags":
            return
        others = [*taken, *labels, profile.text_column(labels)]
        if rivals := profile.columns_with_few_values(others, _ROWS_EACH_BESIDE_DOCUMENTS):
            cause = f"any of {listed([*labels, *rivals])} may hold the labels."
            raise self._unclear(cause, "label_column", "Set data.label_column.")

    def _first_closed_set(self, guesses: list[DataOptions], *, may_be_blank: bool) -> Survey | None:
        """Tries each guess, and raises the first one's error if none holds. A blank column loses nothing."""
        errors = []
        for options in guesses:
            try:
                found = self._of_answers(options)
            except DataError as error:
                is_blank = not self._profile.columns[options.label_column or ""].filled and NO_LABELS in error.message
                errors += [] if is_blank and may_be_blank else [error]
                continue
            name = options.label_column or ""
            if found.task == "label" and not label_names([name]) and not names.is_plural(name):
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
            label = item.messages[-1].content if self._is_earlier else item.messages[-1].content.strip()
            counts[label] += 1
            files_by_label[label].add(item.where.file)
            texts.add(item)
            if not prompts.are_sound:
                prompts.add(item)
            if len(counts) > _SPELLINGS_COUNTED or len(label) > MAX_LABEL_CHARS:
                break
        column, skipped = options.label_column, findings.skipped.reasons
        if column and not options.known.cells and not self._is_earlier:
            if skipped[SEVERAL_LABELS]:
                return self._of_sets(options)
            if self._is_open and not self._has_labels:
                task, offer = meaning_of(counts, column, self._file)
                if offer:
                    self._findings.note(self._file, offer)
                if task != "label":
                    return self._of_cells(task, options)
        if OUTSIDE in counts and any(map(MARKED_TAG.fullmatch, counts)):
            cure = "To learn spans, give each sentence one row with its tokens and their tags, or use a CoNLL file."
            self._findings.warn(self._file, f"the labels look like tags of tokens, and each is learnt alone. {cure}")
        counts = label_sets.merged(counts)
        spellings = several.respelled(files_by_label, counts, self._tables) if self._tables else {}
        for spelling, label in spellings.items():
            counts[label] += counts.pop(spelling)
        reason = None if self._has_labels and len(counts) == 1 else label_sets.why_not_closed(counts)
        if skipped[SEVERAL_LABELS]:
            reason = "a row has several labels in a list or an object, which takes the task 'tags'"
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
        option, answer = (
            ("text_column", "label_column") if fields.is_labelled else ("prompt_column", "completion_column")
        )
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
        shape, prompts, replies, rows, objects = Shape(), Prompts(), Replies(), 0, 0
        for item in self._items(options, Findings()):
            rows += 1
            replies.add(item)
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
        if objects and (self._asked or options.answer_columns or objects >= _LEAST_OBJECTS * rows):
            schema = shape.schema()
            return Survey("json", options, json_schema=schema, reorders_keys=shape.orders_disagree)
        if self._asked:
            cure = "Write each as {…}, name their column in data.completion_column, or set task to 'reply'."
            raise self._file.error(f"the task 'json' needs replies that are JSON objects, and none is. {cure}", "task")
        if 2 * objects >= rows > 0:
            cause = f"only {objects:,} of the {rows:,} examples have one JSON object as their reply"
            cure = "To keep the model to their shape, mend the others, or set task to 'json', which skips them."
            self._findings.warn(self._file, f"{cause}, so all are trained as free replies. {cure}")
        elif offer := replies.offer(reading_of(self._profile.columns, options)):
            self._findings.note(self._file, offer)
        return Survey(None, options)

    def _text_with_objects(self) -> DataOptions | None:
        """Returns the options that reply to a text with the objects in another column, if there is just one such."""
        columns = self._profile.columns_of_objects()
        if (
            not self._asked
            and any(map(names.is_plural, columns))
            and candidates.holds_tags(self._profile.columns[columns[0]])
        ):
            return None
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
            return self._file.error(f"the task {self._asked!r} needs labelled rows, and this has none. {cure}", "task")
        cause, cure = "it is not clear which column holds the labels.", "Set data.label_column, or leave task out."
        return self._unclear(cause, "label_column", cure)
