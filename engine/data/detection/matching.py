"""Matches the columns that a model was trained with to those of another file, which may name them differently."""

from collections.abc import Collection

from tiletune.engine.data.detection import candidates
from tiletune.engine.data.detection.form import Form
from tiletune.engine.data.detection.labelled_files import label_folders, with_named_format
from tiletune.engine.data.detection.profile import Profile, profile_of
from tiletune.engine.data.detection.readers import Answers
from tiletune.engine.data.items import Entry, Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prompt_template import rename_columns, template_names
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.cells import is_prose
from tiletune.engine.data.rows.fields import reading_of, unclear
from tiletune.engine.data.rows.labels import Spellings, are_numbered
from tiletune.engine.data.rows.messages import as_messages
from tiletune.engine.data.rows.names import is_numbered, label_names
from tiletune.engine.data.rows.records import with_messages_named
from tiletune.engine.text.task import Task

_COLUMNS = ("text_column", "prompt_column", "completion_column", "label_column", "answer_columns", "prompt_template")
_NO_ANSWER = "(no answer)"


def without_columns(options: DataOptions) -> DataOptions:
    """Returns options that leave every column to be guessed."""
    return options.model_copy(update=dict.fromkeys(_COLUMNS))


def matched(source: Source, options: DataOptions, task: Task, form: Form, findings: Findings) -> DataOptions:
    """Returns the options by which this file gives the task's questions, and their answers if it has any.

    A column that the options name is used if it is there. Otherwise it is guessed as in training, with a note. The
    answer's column is named even if the file lacks it. Raises DataError if no column can be the question.
    """
    options = with_format(source, options.knowing(cells=None), task, form)
    return with_reader(source, _with_columns(source, options, task, form, findings), task, form, findings)


def with_format(source: Source, options: DataOptions, task: Task, form: Form) -> DataOptions:
    """Returns the options by which a file of labelled lines, or of numbered classes, is read for a model."""
    if are_numbered(task.labels):
        options = options.knowing(names_classes=False)
    return with_named_format(source, options) if form.has_label_column or task.columns.answer_columns else options


def with_reader(source: Source, options: DataOptions, task: Task, form: Form, findings: Findings) -> DataOptions:
    """Returns options whose columns are settled with the reader that the task needs for this file, if it needs one."""
    options, is_needed = options.knowing(cells=None), form.needs_encoder or bool(options.answer_columns)
    if not is_needed and form.has_labels and options.label_column and not options.known.is_earlier:
        profile = profile_of(source, options, is_head_enough=True)
        column = profile.columns.get(profile.find(options.label_column) or "")
        is_needed = column is not None and candidates.holds_sets(column)
    return Answers(source, options, findings, True, task.labels).options_for(task.name) if is_needed else options


def _with_columns(source: Source, options: DataOptions, task: Task, form: Form, findings: Findings) -> DataOptions:
    profile, options = _profile(source, options, task)
    plain = without_columns(options)
    question, answer = options.text_column or options.prompt_column, options.label_column or options.completion_column
    if not profile.columns:
        is_by_folder = form.has_labels and any(map(Spellings(task.labels).find, label_folders(source)))
        return plain.model_copy(update={"label_column": names.FOLDER}) if is_by_folder else options
    is_named = _has_question(profile, options)
    if form.has_passages and not is_named and not options.prompt_template:
        query, passage = candidates.pair_columns(profile, is_asked=True)
        if query and (passage or profile.has_conversations):
            passage = profile.find(answer) or passage or _NO_ANSWER
            return plain.model_copy(update={"prompt_column": query, "completion_column": passage})
    if profile.has_conversations and not is_named and not options.prompt_template:
        if not form.has_prompts:
            cause = "the model continues texts, and this file has conversations."
            raise unclear(cause, list(profile.columns), profile.where, "text_column", "Set data.text_column.")
        _check_context(source, plain, task, profile)
        return plain
    in_template = template_names(options.prompt_template) if options.prompt_template else []
    found_question, found_answer = profile.find(question), profile.find(answer)
    if not _is_chosen_by_number(options, task):  # another file may have other things in the same places
        if found_question and is_numbered(found_question) and not _holds_texts(profile, found_question, task):
            found_question = None
        if found_answer and is_numbered(found_answer) and not _holds_answers(profile, found_answer, task, form):
            found_answer = None
    taken = [found_question, *map(profile.find, in_template)]
    several = _answer_columns(profile, options, task, form, findings) if not found_answer else ()
    if form.has_prompts and not several:
        found_answer = found_answer or _answer_column(profile, task, form, taken)
    else:
        found_answer = answer = None
    if form.is_verbatim and not found_question and candidates.tokens_column(profile, found_answer):
        found_question = candidates.marked_text(profile, found_answer)
    found_question = found_question or _question_column(profile, form, found_answer, several)
    template = options.prompt_template
    if template and not is_named:
        if len(in_template) > 1 or not found_question:
            missing = names.listed([name for name in in_template if not profile.find(name)])
            cause = f"the prompt is built from {missing}, which this file lacks."
            cure = "Add or rename its columns, or set data.text_column to one that holds the whole prompt."
            raise unclear(cause, list(profile.columns), profile.where, "prompt_template", cure)
        template, question = rename_columns(template, found_question), in_template[0]
    elif not template and not found_question:
        cause = f"there is no column {question!r}." if question else "it is not clear which column holds the text."
        cure = "Rename the one with the text, or set data.text_column."
        raise unclear(cause, list(profile.columns), profile.where, "text_column", cure)
    for wanted, found in ((question, found_question), (answer, found_answer)):
        if wanted and found and found != profile.find(wanted):
            findings.note(profile.where, f"{_lack(profile, wanted)}, so {found!r} is read in its place.")
    if answer and not found_answer and form.has_prompts:
        findings.note(profile.where, f"{_lack(profile, answer)}, so the rows have no answers to be scored by.")
    columns: dict[str, object] = {"prompt_template": template}
    text = None if template else found_question
    absent = answer if answer and not is_numbered(answer) and answer != text else _NO_ANSWER
    if not form.has_prompts:
        columns = {"text_column": found_question}
    elif several:
        columns |= {"text_column": text, "answer_columns": several}
    elif form.has_label_column and not options.completion_column:
        columns |= {"text_column": text, "label_column": found_answer or absent}
    else:
        columns |= {"prompt_column": text, "completion_column": found_answer or absent}
    options = plain.model_copy(update=columns)
    _check_context(source, options, task, profile)
    return options


def _check_context(source: Source, options: DataOptions, task: Task, profile: Profile) -> None:
    """Refuses a file that lacks a column which added to the prompts in training. One of the same role will do.

    A list of messages needs none, since it holds its whole prompt. A template replaces all but the system message.
    """
    systems = names.among(task.columns.context_columns, names.SYSTEM)
    contexts = [] if options.prompt_template else [x for x in task.columns.context_columns if x not in systems]
    if not systems and not contexts:
        return
    present = set(profile.columns)
    for entry in read_entries(source, options, Findings(), documents=False):  # a record may leave out a blank
        if isinstance(entry, Entry):
            present.update(entry.columns)
            fields = reading_of(entry.columns if entry.in_table else with_messages_named(entry.cells, options), options)
            if (fields and fields.messages) or as_messages(entry.cells.get(options.prompt_column or "")):
                return
        found = names.among(present - {profile.find(options.prompt_column)}, names.CONTEXT)
        if len(found) >= len(contexts):
            contexts = []
        if names.among(present, names.SYSTEM):
            systems = []
        if not systems and not contexts:
            return
    missing = [name for name in (*contexts, *systems) if not profile.find(name)] or contexts
    cause = f"the model was trained with {names.listed(missing)} in its prompts, which this file lacks."
    cure = "Add or rename such a column. It may be blank where a row has nothing to add."
    raise unclear(cause, list(profile.columns), profile.where, "prompt_template", cure)


def _lack(profile: Profile, name: str) -> str:
    return f"{name!r} holds something other than in training" if profile.find(name) else f"there is no column {name!r}"


def _profile(source: Source, options: DataOptions, task: Task) -> tuple[Profile, DataOptions]:
    """Describes the file as the options read it or, if it lacks their columns, as it reads with none.

    That the training file had no header says nothing of this one. The options come back with `header` set to false if
    the row that looks like one has a label of the model.
    """
    plain = without_columns(options)
    if not any(map(is_numbered, options.columns)) or _is_chosen_by_number(options, task):
        named = profile_of(source, options, is_head_enough=True)
        if options != plain and _has_question(named, options):
            return named, options
    profile = profile_of(source, plain, is_head_enough=True)
    rest = [name for name in profile.columns if name not in task.labels]
    has_label = len(rest) < len(profile.columns) and any(map(is_prose, rest))
    if profile.has_header and options.header is None and has_label and not _has_question(profile, options):
        return _profile(source, options.model_copy(update={"header": False}), task)
    return profile, options


def _is_chosen_by_number(options: DataOptions, task: Task) -> bool:
    """Tells whether the options number the text's column for this very file, and not as training found it."""
    question, trained = options.text_column or options.prompt_column or "", task.columns
    trained_question = trained.text_column or trained.prompt_column or trained.prompt_template
    return is_numbered(question) and trained_question not in (None, question)


def _holds_texts(profile: Profile, name: str, task: Task) -> bool:
    """Tells whether a column may hold the questions: it has no labels, and has text unless no column has."""
    column = profile.columns[name]
    return column.share_of(task.labels) <= 0.5 and bool(column.text_chars or not profile.text_column([name]))


def _holds_answers(profile: Profile, name: str, task: Task, form: Form) -> bool:
    column = profile.columns[name]
    if form.has_labels:
        return column.share_of(task.labels) > 0
    if form.has_label_column:
        return name in _columns_like_answers(profile, task)
    return len(profile.columns) > 1 and 2 * column.dates_and_ids <= column.filled


def _has_question(profile: Profile, options: DataOptions) -> bool:
    template = options.prompt_template
    wanted = template_names(template) if template else [options.text_column or options.prompt_column]
    return all(map(profile.find, wanted))


def _answer_columns(
    profile: Profile, options: DataOptions, task: Task, form: Form, findings: Findings
) -> tuple[str, ...]:
    """Returns the columns that make the answer together: those of training, or one for each of the model's labels."""
    wanted = options.answer_columns or ()
    found = [name for name in map(profile.find, wanted) if name]
    if wanted and (len(found) == len(wanted) or (found and not profile.is_table)):  # a record may leave out a blank
        return wanted
    if found:
        lacking = names.listed([name for name in wanted if not profile.find(name)])
        findings.note(profile.where, f"the answer needs {lacking} too, so those columns are not scored.")
    flags = [name for name in map(profile.find, task.labels) if name]
    is_one_each = form.has_label_column and not form.is_verbatim and len(flags) == len(task.labels) > 1
    return tuple(flags) if is_one_each and candidates.are_flags(profile, flags) else ()


def _columns_like_answers(profile: Profile, task: Task) -> list[str]:
    """Returns the columns whose cells look like the answers of a task for encoders."""
    if task.name == "spans":
        return candidates.span_columns(profile)
    if task.name == "number":
        return candidates.number_columns(profile)
    return candidates.columns_with_tags(profile, task.labels)


def _answer_column(profile: Profile, task: Task, form: Form, taken: Collection[str | None]) -> str | None:
    """Guesses the column of answers. For labels, one that holds the model's own outranks one with a usual name."""
    free = [name for name in profile.columns if name not in taken]
    if form.has_passages:
        passage = candidates.pair_columns(profile, is_asked=True)[1]
        return passage if passage in free and names.among([passage], (*names.PASSAGE_KEYS, *names.COMPLETION)) else None
    if form.needs_encoder:
        found = [name for name in _columns_like_answers(profile, task) if name in free]
        if task.name == "number":  # any other column of numbers may be something else
            found = [*label_names(found), *names.among(found, names.COMPLETION)]
        return found[0] if found else None
    if not form.has_labels:
        objects = [name for name in profile.columns_of_objects() if name in free and form.has_objects]
        return names.first(free, names.COMPLETION) or (objects[0] if len(objects) == 1 else None)

    shares = {name: profile.columns[name].share_of(task.labels) for name in free}
    usual = [*label_names(free), *names.among(free, names.COMPLETION)]
    # A file that `tiletune predict` wrote has the model's own answers, against which it would score perfectly.
    unnamed = [name for name in profile.columns_with_few_values(taken, 1) if not names.is_prediction(name)]
    holding = [name for name in usual if shares[name]] or [name for name in unnamed if shares[name] > 0.5]
    sets = [
        name
        for name in candidates.columns_with_tags(profile, task.labels)
        if candidates.holds_sets(profile.columns[name])
    ]
    return next(iter(holding or label_names(free) or [name for name in sets if name in free]), None)


def _question_column(profile: Profile, form: Form, answer: str | None, several: Collection[str]) -> str | None:
    """Guesses the column of texts: the only one, one with a usual name, or the only one with many different texts."""
    answers = [answer, *map(profile.find, several)]
    rest = [name for name in profile.columns if name and name not in answers]
    if len(rest) == 1:
        return rest[0]
    pair = reading_of([*rest, "completion"], DataOptions()) if form.has_prompts else None
    if pair and pair.prompt and names.folded(pair.prompt) not in names.BYSTANDERS:
        return pair.prompt
    text = profile.text_column(answers)
    if text is None or names.among([text], (*names.TEXT, *names.PROMPT)):
        return text
    rival = profile.text_column([*answers, text])
    return None if rival and 2 * profile.columns[rival].text_chars > profile.columns[text].text_chars else text
