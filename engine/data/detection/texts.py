"""Keeps a sample of a file's texts, and tells what language they are in."""

import re
import unicodedata
from random import Random

from tiletune.engine.data.items import Conversation
from tiletune.engine.text.task import text_of

_TEXTS_KEPT, _CHARS_READ, _CHARS_A_TOKEN = 500, 600, 4.3
_NO_WORDS = re.compile(r"https?://\S+|\S*[@#/\\_\d]\S*")  # links, addresses, hashtags, paths and codes
_WORD = re.compile(r"[^\W\d_]+(?:['\u2019.][^\W\d_]+)*")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ENGLISH = _words(
    """the and that this these those with without from for of to it its you your my our we they their he she his her
    have has had are were been be not can cannot could would should what when where which who why how there at by on or
    if but about just get got please need want any some up out like don't can't i'm it's didn't doesn't"""
)
# Common words of languages in the Latin alphabet. None is a word, a usual name or a usual abbreviation in English.
_FOREIGN = _words(
    """der das und ist nicht ich ein eine einen mein meine mit von zu auf wie bitte kann habe wird nach kein keine sie
    wir noch sehr wurde bei dem zum het een ik niet mijn voor ook naar heb zijn wordt geen nog maar hoe dit wil
    les une je pas pour mon est et du dans avec sur vous que qui ne ce cette mes sont au aux j'ai c'est suis
    una por para mi pero como muy tengo puedo quiero esta este donde cuando hola gracias lo su se
    uma meu minha foi mais muito quero posso tem estou che di il sono mio della questo perche sto nel degli gli anche
    og jeg ikke det er til jag och inte att har som mitt hvordan vil kan av ett ja ei olen minun ovat voi miten kuin
    mutta nie jest czy moje jak na mam moja sam nije ali kako za jsem az egy nem hogy nu cu vreau sunt bir ve bu ama
    icin yang saya tidak ini itu untuk dengan bisa sudah belum ada dari bagaimana tolong ang ng mga ako hindi kwa
    yangu sana"""
)


class Texts:
    """Counts labelled texts, and keeps a sample that is drawn evenly from the whole file."""

    def __init__(self) -> None:
        self.rows = 0
        self._kept: list[tuple[str, int]] = []  # the start of a text, and its whole length
        self._random = Random(0)

    def add(self, conversation: Conversation) -> None:
        place = self.rows if self.rows < _TEXTS_KEPT else int(self._random.random() * (self.rows + 1))
        self.rows += 1
        if place < _TEXTS_KEPT:
            text = text_of(conversation.messages[:-1])
            self._kept[place : place + 1] = [(text[:_CHARS_READ], len(text))]

    def token_counts(self) -> list[float]:
        """Estimates the tokens of each text in the sample, from its characters. It holds for English."""
        return [2 + chars / _CHARS_A_TOKEN for _, chars in self._kept]

    def foreign_share(self) -> float:
        """Returns the share of the sample that shows a language other than English."""
        return sum(is_foreign(text) for text, _ in self._kept) / max(1, len(self._kept))


def is_foreign(text: str) -> bool:
    """Tells whether a text has more signs of another language than of English. Bare keywords may have neither.

    The signs are common words, letters with accents, and other scripts. A word with a capital may be a name, so its
    accents count only at the start of a text.
    """
    text = unicodedata.normalize("NFKC", text)
    letters = [sign for sign in text if sign.isalpha()]
    if 3 * sum(not unicodedata.name(sign, "").startswith("LATIN") for sign in letters) > len(letters):
        return True
    balance = 0
    for place, word in enumerate(_WORD.findall(_NO_WORDS.sub(" ", text).replace("\u2019", "'"))):
        may_be_a_name = place > 0 and not word.islower()
        is_accented = len(word) > 1 and not word.isascii()
        is_listed = word.lower() in _FOREIGN and not word.isupper()
        balance += (not may_be_a_name and (is_listed or is_accented)) - (word.lower() in _ENGLISH)
    return balance > 0
