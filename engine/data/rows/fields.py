"""Decides which columns of a table, or keys of a record, hold what is to be trained."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from tiletune.engine.data.formats.values import encodable
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prompt_template import template_names
from tiletune.engine.data.rows import names as usual
from tiletune.engine.data.rows import unused
from tiletune.engine.data.rows.cell_readers import ObjectReader, PassageReader
from tiletune.engine.data.rows.examples import Fields
from tiletune.engine.data.rows.names import among, first, folded, listed
from tiletune.engine.data.rows.paths import steps_of
from tiletune.engine.errors import DataError

_USUAL = frozenset((*usual.TEXT, *usual.PROMPT, *usual.COMPLETION, *usual.MESSAGES))
_USUAL |= {"input_text", "output_text", "text_input"}
_PRODIGYS_OWN = ("answer", "tokens", "options", "config", "_timestamp", "_is_binary")


def header_strength(names: Iterable[str], options: DataOptions) -> int:
    """Counts the known names: those that the options ask for or, if they ask for none, the usual ones."""
    asked = options.columns
    if options.prompt_template and not (options.completion_column or options.labelling):
        asked += usual.COMPLETION
    elif asked and asked == options.labelling:
        asked += (*usual.TEXT, *usual.PROMPT)
    found = set(map(folded, names))
    if known := set(map(folded, asked)):
        return len(known & found)
    is_preference = not found.isdisjoint(usual.CHOSEN) and not found.isdisjoint(usual.REJECTED)
    return len(_USUAL & found) + 2 * is_preference


def is_surely_header(names: Sequence[str], options: DataOptions) -> bool:
    """Tells whether enough names are known to rule out prose, or a row of values that holds one by chance."""
    needed = 1 if options.text_column or among(names, ["text"]) else 2
    return header_strength(names, options) >= needed


def choose_fields(
    names: Sequence[str], options: DataOptions, where: Where, findings: Findings, *, nulls: Collection[str] = ()
) -> Fields:
    """Gives the columns their roles, as the options ask or else by their names, and reports the unused ones.

    `nulls` names the keys that are null in the record at hand. Nothing is lost by leaving those unused.
    """
    filled = [name for name in names if name not in nulls]
    fields = (nulls and _own_shape(tuple(names), tuple(filled), options)) or _roles(names, options, where)
    used = {*fields, *(steps_of(name)[0] for name in fields)}
    for name in fields:
        if usual.twins(name, names) and not among(options.columns, [folded(name)]):
            raise two_named(name, names, where, "label_column" if name == fields.label else "text_column")
    cure = unused.KEEP_IN_PROMPT if fields.prompt or fields.template else unused.KEEP_IN_MESSAGES
    left = [name for name in filled if name and name not in used]
    inputs = among(left, ["source"]) if folded(fields.completion or "") == "target" else []  # as in a translation
    if fields.text:
        cure = unused.KEEP_IN_PROMPT if fields.is_labelled else unused.KEEP_IN_DOCUMENT
    if fields.cells and (fields.cells.is_verbatim or fields.prompt):
        cure = unused.KEEP_AS_ANSWER
    own = _PRODIGYS_OWN if fields.verdict and "_task_hash" in names else ()
    repeated = among(left, ["prompt"]) if fields.rejected and fields.messages else []  # as in UltraFeedback
    unused.report_unused(left, cure, Where(where.file), findings, metadata_too=(*own, *repeated), never_metadata=inputs)
    findings.detect(
        columns=tuple(map(encodable, names)),
        text_column=fields.text,
        prompt_column=fields.prompt,
        completion_column=fields.completion,
        label_column=fields.label,
        answer_columns=fields.answer_columns or None,
    )
    return fields


def reading_of(names: Iterable[str], options: DataOptions) -> Fields | None:
    """Returns the roles that these names would be given, or None if they would be refused."""
    names = tuple(names)
    is_small = sum(map(len, names)) < 2000
    return _reading(names, options) if is_small else _reading.__wrapped__(names, options)


@lru_cache(maxsize=256)
def _reading(names: tuple[str, ...], options: DataOptions) -> Fields | None:
    try:
        return _roles(names, options, Where(""))
    except DataError:
        return None


def _own_shape(names: Sequence[str], filled: Sequence[str], options: DataOptions) -> Fields | None:
    """Returns the roles of a record's filled keys, if its null keys belong to another shape, or else None.

    Where shapes are mixed in a Parquet file, every row has the keys of them all.
    """
    whole, own = reading_of(names, options), reading_of(filled, options)
    if whole and own and own.prompt and own.prompt == whole.prompt and whole.completion not in filled:
        return own
    if whole and {whole.text, whole.messages or whole.completion, whole.prompt}.intersection(filled):
        return None
    is_remark = whole and own and own.text and folded(own.text) != "text"  # such as the notes on an empty row
    return None if is_remark else own


def _roles(names: Sequence[str], options: DataOptions, where: Where) -> Fields:
    """Chooses the columns that are trained, and then those that add to them or rule a row out."""
    fields = _asked(names, options, where) or _guessed(names, where)
    used = set(fields)
    rest = [name for name in names if name not in used]
    marks = among(rest, usual.MARKS)
    cells = options.known.cells or (ObjectReader() if fields.answer_columns else None)
    if fields.text or fields.label or cells:
        return replace(
            fields,
            marks=tuple(among(rest, usual.SURE_MARKS)),
            cells=cells,
            reads_tools=False,
            verdict=first(rest, ["answer"]) if fields.is_labelled and not options.known.is_earlier else None,
            relevance=first(rest, usual.RELEVANCE) if isinstance(cells, PassageReader) else None,
        )
    if among(names, usual.CHOSEN):
        marks = [name for name in marks if folded(name) != "rejected"]
    rejected = first((name for name in rest if name not in marks), usual.REJECTED) if options.known.has_pairs else None
    return replace(
        fields,
        context=tuple(among(rest, usual.CONTEXT)) if fields.prompt else (),
        system=first(rest, usual.SYSTEM),
        history=first(rest, usual.HISTORY),
        reasoning=None if rejected else first(rest, usual.REASONING),  # which would not say whose it is
        rejected=rejected,
        tools=None if options.known.is_earlier else first(rest, usual.TOOLS),
        reads_tools=not options.known.is_earlier,
        marks=tuple(marks),
        media=tuple(among(rest, usual.MEDIA)),
    )


def _asked(names: Sequence[str], options: DataOptions, where: Where) -> Fields | None:
    """Returns the roles that the options set, or None if they set none."""

    def find(asked: str, option: str) -> str:
        found = [asked] if asked in names else among(names, [folded(asked)])
        if len(found) != 1:
            verb = "names" if option == "prompt_template" else "is"
            cause = (
                f"data.{option} {verb} {asked!r}, but {'several columns have' if found else 'no column has'} that name."
            )
            cure = f"Name one of them in data.{option}." if options.prompt_template or options.labelling else None
            raise unclear(cause, names, where, option, cure)
        return found[0]

    label = find(options.label_column, "label_column") if options.label_column else None
    several = tuple(find(name, "answer_columns") for name in options.answer_columns or ())
    answers = [*filter(None, [label]), *several]
    if options.text_column:
        if (text := find(options.text_column, "text_column")) in answers:
            raise unclear(f"{text!r} cannot be both the text and the label.", names, where, "label_column", "Name two.")
        return Fields(text=text, label=label, answer_columns=several)
    if answers and not options.prompt_template:
        return Fields(text=_text_beside(answers, names, where), label=label, answer_columns=several)
    if options.prompt_column and options.completion_column:
        prompt = find(options.prompt_column, "prompt_column")
        return Fields(prompt=prompt, completion=find(options.completion_column, "completion_column"))
    if not options.prompt_template:
        return None
    columns = {name: find(name, "prompt_template") for name in template_names(options.prompt_template)}
    if shown := [name for name in answers if name in columns.values()]:
        cause = f"data.prompt_template names {shown[0]!r}, which would show the model the answer."
        raise unclear(cause, names, where, "prompt_template", "Leave it out of the template.")
    if answers:
        placeholders = tuple(columns.items())
        return Fields(label=label, answer_columns=several, template=options.prompt_template, placeholders=placeholders)
    if options.completion_column:
        replies = [find(options.completion_column, "completion_column")]
    else:
        replies = [name for name in _replies(names) if name not in columns.values()]
    if len(replies) != 1:
        cause = "it is not clear which column holds the reply."
        raise unclear(cause, names, where, "completion_column", "Set data.completion_column.")
    return Fields(completion=replies[0], template=options.prompt_template, placeholders=tuple(columns.items()))


def _text_beside(answers: Collection[str], names: Sequence[str], where: Where) -> str:
    """Returns the column from which a label is to be predicted."""
    rest = [name for name in names if name and name not in answers and not usual.is_metadata(name)]
    if text := first(rest, (*usual.TEXT, *usual.PROMPT)) or (rest[0] if len(rest) == 1 else None):
        return text
    cure = "Set data.text_column, or data.prompt_template for several columns."
    raise unclear("it is not clear which column holds the text.", names, where, "text_column", cure)


def _replies(names: Sequence[str]) -> list[str]:
    """Returns the columns that may hold the reply. Of a preference pair, that is only the chosen one."""
    chosen, completions = among(names, usual.CHOSEN), among(names, usual.COMPLETION)
    if among(names, ["b"]):  # then A is a quiz's first choice, not its answer
        completions = [name for name in completions if folded(name) != "a"]
    if chosen and among(names, usual.REJECTED):
        return chosen[:1]
    return completions or (chosen[:1] if among(names, usual.PROMPT) else [])


def _guessed(names: Sequence[str], where: Where) -> Fields:
    """Returns the roles that the usual names suggest. Raises an error if there is not just one reading."""
    prompts, replies, texts = among(names, usual.PROMPT), _replies(names), among(names, usual.TEXT)
    only_reply = replies[0] if len(replies) == 1 else None
    if messages := first(names, usual.MESSAGES):
        return Fields(messages=messages, completion=only_reply)
    if (among(names, ["role"]) and texts) or len(among(names, ("from", "value"))) == 2:
        cause = "each record is one message. Put a conversation's messages in one list, under 'messages'."
        raise unclear(cause, names, where, "text_column")
    is_preference = only_reply and folded(only_reply) in usual.CHOSEN
    if only_reply and prompts and set(prompts[1:]) <= set(among(names, usual.CONTEXT)):
        return Fields(prompt=prompts[0], completion=only_reply)
    if is_preference and not prompts and not texts:
        return Fields(completion=only_reply)
    has_pair_column = replies or any(folded(name) != "user" for name in prompts)  # a "user" may be an author
    if not has_pair_column and (len(texts) == 1 or len(among(texts, ["text"])) == 1):
        return Fields(text=texts[0])
    for pair in usual.RARE_PAIRS:
        if not prompts and all(len(among(names, [half])) == 1 for half in pair):
            prompt, completion = among(names, pair)
            return Fields(prompt=prompt, completion=completion)
    if contents := first(names, ["contents"]):  # Gemini's name for the messages
        return Fields(messages=contents)
    raise unclear("it is not clear what to train on.", names, where, "text_column")


def two_named(name: str, names: Sequence[str], where: Where, option: str, cure: str | None = None) -> DataError:
    """Builds the error for a guessed column whose heading another column has too."""
    return unclear(f"two columns are named {name!r}, so it is not clear which is meant.", names, where, option, cure)


def unclear(cause: str, names: Sequence[str], where: Where, option: str, cure: str | None = None) -> DataError:
    """Builds the error that lists the columns and asks the user to choose among them."""
    cure = cure or "Set data.text_column, or data.prompt_column and data.completion_column, or data.label_column."
    error = where.error(f"{cause} The columns are {listed(names)}. {cure}", f"data.{option}")
    error.code, error.choices = "unclear_columns", [encodable(name) for name in names if name][:200]
    return error
