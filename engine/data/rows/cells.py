"""Tells from a cell's text what it is: a date, an id or prose."""

import re

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[-/. ]+{_MONTH}[-/, ]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
_TIME = r"\d\d?:\d\d[\d:.]*(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[a-z]{1,2}[sde]t))?(?: ?[-+][\d:]+)?"
_DATE = re.compile(rf"(?i)(?:[a-z]{{3,9}}, )?(?:{_DAY})(?:(?:t|,? |,? at ){_TIME})?|{_TIME}")
_NUMBER = r"[-+]?\d[\d.,]*"
_ID = re.compile(
    rf"(?i){_NUMBER}|[a-z]{{0,12}}[-_#]{{0,2}}\d+(?:[-_]\d+)*|(?=.*\d)[\da-f-]{{8,}}"
    r"|[^\s@]+@[^\s@]+\.\w+|https?://\S+|\S+\.(?:csv|tsv|jsonl?|txt|xlsx|pdf|png|jpe?g|wav|mp3)"
)
_LONGEST_ID_CHARS = 300
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, Japanese and Chinese


def is_date(text: str) -> bool:
    """Tells whether a text is a date, a time or both, and nothing more."""
    return len(text) < 50 and _DATE.fullmatch(text.strip()) is not None


def is_date_or_id(text: str) -> bool:
    """Tells whether a text is a date, a number, a code such as `SUP-12`, an e-mail or web address, or a file's name."""
    text = text.strip()
    return is_date(text) or (len(text) < _LONGEST_ID_CHARS and " " not in text and _ID.fullmatch(text) is not None)


def word_count(text: str) -> int:
    """Counts a text's words. In a script that has no spaces, two letters count as one."""
    return len(text.split()) + (0 if text.isascii() else len(_UNSPACED.findall(text)) // 2)


def is_prose(text: str) -> bool:
    """Tells whether a text reads as a phrase or more. A name or a postal address does not, for its capitals."""
    words, count = text.split(), word_count(text)
    small = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    if count > 9:
        return True
    return count > 2 and 3 * small >= len(words) and not words[0][0].isdigit() and not is_date(text)
