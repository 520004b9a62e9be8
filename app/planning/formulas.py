"""Tells text that a spreadsheet could run from text that only starts with a sign, as phone numbers and lists do."""

import re

# Some programs skip white space first, and some take the full-width signs too.
_START = re.compile(r"\s*+([=+\-@＝＋－＠])\s*+(?=.)", re.DOTALL)
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
# A name and a bracket call a function, unless a space parts them and the bracket holds only words, as a remark does.
_REMARK = r"(?:[^\W\d]++(?!\d)|[\d\s,.?'’-])*+\)"
_CALL = re.compile(rf"(?<![\w.])[^\W\d][\w.]*+(?:\(|\s++\((?!{_REMARK}))")
# These lead to another sheet, file or program: Sheet2!A1, 'file'#Sheet.A1, [1]!name and cmd|topic!item.
_LINK = re.compile(r"[^\s!]![\w$']|['\]]\s*+[!#]|\A[^|]*+\|[^!]*+!")
_OPERAND = r"""(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?+|\$?[A-Za-z]{1,3}\$?\d++|"[^"]*+")"""
_EXPRESSION = re.compile(rf"[\s(+-]*+{_OPERAND}(?:[\s)%]*+[-+*/^&:<>=][\s(+=>-]*+{_OPERAND})*+[\s)%]*+")
# Digits with only these between them are a number, a phone number or a date.
_FIGURES = re.compile(r"[\d\s.()/%-]*+|[\d.]++[eE][+-]?\d++\s*+")
_PLURAL = re.compile(r"(?<=[a-z])\(s\)")
# A sentence opens with two words, and lacks all that could name a program, a file or an address, or join cells.
_SENTENCE = re.compile(r"""(?!.*\w\()\w[\w'’]*+,?+ ++[^\W\d][^"|&=\[\\/]*+""", re.DOTALL)


def could_run(text: str) -> bool:
    """Tells whether text starts with `=`, or starts with another sign and calls, links or calculates something."""
    if not (start := _START.match(text)):
        return False
    sign, rest = start[1].translate(_NARROW), _PLURAL.sub("", text[start.end() :].translate(_NARROW))
    if sign == "=":
        return True
    if _SENTENCE.fullmatch(rest):
        return False
    if _CALL.search(rest) or _LINK.search(rest):
        return True
    return sign != "@" and bool(_EXPRESSION.fullmatch(rest)) and not _FIGURES.fullmatch(rest)
