"""Finds the columns that may hold spans, tags, numbers or passages, by their names and their first cells."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from tiletune.engine.data.detection.profile import Column, Profile
from tiletune.engine.data.detection.separator import separator_for
from tiletune.engine.data.detection.values import numbers_in
from tiletune.engine.data.formats.conll import MARKED_TAG, OUTSIDE
from tiletune.engine.data.formats.values import UntrainableError, as_text
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.labels import MAX_LABEL_CHARS, Spellings
from tiletune.engine.data.rows.marked import has_offsets, marked_in
from tiletune.engine.data.rows.names import among, first, folded
from tiletune.engine.data.rows.paths import paths_to_texts
from tiletune.engine.data.rows.tags import flag_of, listed_in, tags_of
from tiletune.engine.data.rows.token_tags import token_tags_in, tokens_in

_LEAST_LISTS = 0.1  # of the cells


def _mostly(column: Column, holds: Callable[[object], object]) -> bool:
    def is_held(cell: object) -> bool:
        try:
            return bool(holds(cell))
        except UntrainableError:
            return False

    return 2 * sum(map(is_held, column.sample)) > len(column.sample)


def cells_of(column: Column) -> Counter[str]:
    """Counts a column's different cells, or those of its sample if it has too many."""
    return column.values or Counter(map(as_text, column.sample))


def holds_spans(profile: Profile, name: str) -> bool:
    """Tells whether a column lists spans, or a tag for each token."""
    column = profile.columns[name]
    if _mostly(column, has_offsets):
        return folded(name) not in (*names.TOKENS, "sents", "sentences")
    if folded(name) in ("spans", "entities", "ents") and _mostly(column, marked_in):
        return True
    lists = [tags for cell in column.sample if (tags := token_tags_in(cell))]
    tags = [tag for each in lists for tag in each]
    if 2 * len(lists) <= len(column.sample) or len(tags) <= len(lists):
        return False
    if all(tag == OUTSIDE or MARKED_TAG.fullmatch(tag) for tag in tags):
        return True
    tokens = tokens_column(profile, name)
    pairs = zip(profile.columns[tokens].sample, lists, strict=False) if tokens and tokens != name else ()
    is_aligned = 2 * sum(len(tokens_in(cell) or ()) == len(own) for cell, own in pairs) > len(lists)
    return is_aligned and (OUTSIDE in tags or folded(name) in names.SPANS)


def span_columns(profile: Profile) -> list[str]:
    """Returns the columns of spans or, if some have usual names, the likeliest of those."""
    found = [name for name in profile.columns if not names.is_prediction(name) and holds_spans(profile, name)]
    return among(found, names.SPANS)[:1] or found


def tokens_column(profile: Profile, answer: str | None) -> str | None:
    """Returns the column that lists a text's tokens."""
    usual = among(profile.columns, (*names.TOKENS, *names.TEXT, *names.PROMPT, "column_1"))
    return next((name for name in usual if name != answer and _mostly(profile.columns[name], tokens_in)), None)


def marked_text(profile: Profile, answer: str | None) -> str | None:
    """Returns the column that a column's spans point into. Tags go with tokens, and offsets with a text."""
    text, tokens = profile.text_column([answer]), tokens_column(profile, answer)
    has_tags = answer in profile.columns and _mostly(profile.columns[answer or ""], token_tags_in)
    is_usual = text is not None and names.is_text(text)
    return tokens if tokens and (has_tags or not is_usual) else text


def holds_sets(column: Column) -> bool:
    """Tells whether some cell is an object, or a list that is more than one plain label."""
    values = [value for value in map(listed_in, column.sample) if value]
    return any(isinstance(each, dict) or len(each) > 1 or isinstance(each[0], dict) for each in values)


def holds_tags(column: Column) -> bool:
    """Tells whether the cells are lists or maps of tags. Beside those, a tag that is alone may stand bare."""
    lists = sum(bool(listed_in(cell)) for cell in column.sample)
    are_short = _mostly(column, lambda cell: all(len(tag) <= MAX_LABEL_CHARS for tag in tags_of(cell)))
    return are_short and lists >= _LEAST_LISTS * len(column.sample)


def columns_with_tags(profile: Profile, tags: Sequence[str]) -> list[str]:
    """Returns the columns whose cells are mostly made of a model's tags, those with usual names first."""
    find, found = Spellings(tags).find, []
    for name, column in profile.columns.items():
        separator = separator_for(Counter(cell for cell in column.sample if isinstance(cell, str)), tags)
        if not names.is_prediction(name) and _mostly(column, partial(_are_known, find, separator)):
            found.append(name)
    return sorted(found, key=lambda name: not names.is_plural(name) and not names.label_names([name]))


def _are_known(find: Callable[[str], str | None], separator: str | None, cell: object) -> bool:
    tags = tags_of(cell, separator)
    return 2 * sum(find(tag) is not None for tag in tags) > len(tags)


def are_flags(profile: Profile, columns: Sequence[str]) -> bool:
    """Tells whether columns say only yes or no. -1 is how test files leave that open."""
    cells = [cell for name in columns for cell in cells_of(profile.columns[name])]
    return any(map(flag_of, cells)) and all(flag_of(cell) is not None or cell == "-1" for cell in cells)


def flag_columns(profile: Profile) -> list[str]:
    """Returns the columns of 0 and 1 that may each be a tag. Amid those, a name such as `time` is one too."""

    def is_flag(name: str) -> bool:
        column = profile.columns[name]
        flags = {flag_of(cell) for cell in cells_of(column)} | ({False} if column.filled < profile.rows else set())
        is_mark = folded(name) in names.SURE_MARKS or names.is_split(name) or names.is_prediction(name)
        return bool(name and column.values) and None not in flags and False in flags and not is_mark

    flags = list(filter(is_flag, profile.columns))
    plain = [at for at, name in enumerate(flags) if not names.is_metadata(name) and folded(name) not in names.MARKS]
    flags = flags[plain[0] : plain[-1] + 1] if plain else []
    return flags if sum(are_flags(profile, [name]) for name in flags) > 1 else []


def number_columns(profile: Profile) -> list[str]:
    """Returns the columns of numbers or, if some are named as labels, the likeliest of those."""
    free = [name for name in profile.free(()) if not profile.describes(name) and not names.is_prediction(name)]
    found = [name for name in free if len(numbers_in(cells_of(profile.columns[name]))) > 1]
    return names.label_names(found)[:1] or found


def pair_columns(profile: Profile, *, is_asked: bool) -> tuple[str | None, str | None]:
    """Returns the columns of queries and of passages. Unless `search` is asked for, both need its own names."""
    columns = list(profile.columns)
    query, passage = first(columns, names.QUERIES), first(columns, names.PASSAGES)
    if not is_asked:
        return query, passage
    query = query or first(columns, [name for name in names.PROMPT if name not in names.BYSTANDERS])
    rest = [name for name in columns if name != query]
    passage = passage or first(rest, ("context", "contexts", *names.COMPLETION))
    texts = [name for name in profile.free([query, passage]) if profile.columns[name].text_chars]
    texts = [name for name in texts if not names.is_prediction(name) and not names.label_names([name])]
    if query and not passage:
        passage = first(rest, names.PASSAGE_KEYS) or (texts[0] if len(texts) == 1 else None)
    elif not query and len(texts) == (1 if passage else 2):
        query, *longer = sorted(texts, key=lambda name: profile.columns[name].text_chars)
        passage = passage or longer[0]
    return query, passage


def nested_texts(profile: Profile, answers: Sequence[str] = ()) -> list[str]:
    """Returns the paths to strings within the records' objects, if no column holds a text of its own."""
    if profile.text_column([*map(profile.find, answers), *names.label_names(profile.columns)]):
        return []
    cells = ((name, cell) for name, column in profile.columns.items() for cell in column.sample[:3])
    return list(dict.fromkeys(path for name, cell in cells for path in paths_to_texts(name, cell)))
