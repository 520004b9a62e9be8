"""Parses and fills `data.prompt_template`. What stands in braces is only ever looked up as a column's name."""

import re
from collections.abc import Iterable, Mapping

_CURE = "Put only a column's name in braces, as in {subject}, and write any other brace twice"
# `str.format` cannot replace this: it gives a meaning to the : and ! that a form's questions have.
_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_BLANK_LINE = "\n\n"
_JOINED = re.compile(rf"\{{[^{{}}]+\}}({_BLANK_LINE}\{{[^{{}}]+\}})+")


def template_names(template: str) -> list[str]:
    """Returns the names that a template puts in braces, each once. Raises ValueError if it is malformed."""
    pieces = list(_PIECE.finditer(template))
    if any(piece[0] in ("{", "}") for piece in pieces):
        raise ValueError(f"a brace has no partner. {_CURE}")
    names = [piece[1] for piece in pieces if piece[1] is not None]
    if not names:
        raise ValueError(f"it names no column. {_CURE}")
    if not all(names):
        raise ValueError(f"a pair of braces holds no name. {_CURE}")
    return list(dict.fromkeys(names))


def template_texts(template: str) -> list[str]:
    """Returns a template's own words: those before its first name, between its names, and after its last."""
    texts, end = [""], 0
    for piece in _PIECE.finditer(template):
        texts[-1] += template[end : piece.start()] + ("" if piece[1] else piece[0][0])
        texts += [""] if piece[1] else []
        end = piece.end()
    return [*texts[:-1], texts[-1] + template[end:]]


def fill_template(template: str, texts: Mapping[str, str]) -> str:
    """Returns the template with each name replaced by its text.

    A template that only joins columns by blank lines leaves out those that are blank.
    """
    if _JOINED.fullmatch(template):
        return _BLANK_LINE.join(texts[name] for name in _PIECE.findall(template) if texts[name].strip())
    return _PIECE.sub(lambda piece: texts[piece[1]] if piece[1] else piece[0][0], template)


def joining(columns: Iterable[str]) -> str:
    """Returns the template that joins some columns by blank lines."""
    return _BLANK_LINE.join(f"{{{without_braces(name)}}}" for name in columns)


def rename_columns(template: str, column: str) -> str:
    """Returns the template with one column's name in every pair of braces."""
    return _PIECE.sub(lambda piece: joining([column]) if piece[1] else piece[0], template)


def without_braces(name: str) -> str:
    """Returns a name as a template can hold it. It compares equal to the name itself."""
    return name.replace("{", "(").replace("}", ")")
