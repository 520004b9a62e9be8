"""Rows whose labels a tiny encoder can learn, and labelings of them in a live service."""

from tests.evaluating import WORDS, as_csv
from tests.live import wait_for

LABELINGS = "/v1/labelings"


def text_of(number):
    word = list(WORDS.values())[number % len(WORDS)][0]
    return f"{number}: {' '.join([word] * 6)}"


def truth(text):
    return next(label for label, words in WORDS.items() if words[0] in text)


def inbox(count):
    return as_csv([[number, text_of(number)] for number in range(count)], ("id", "message"))


def with_flips(count, every=31):
    """Returns labelled rows, and the texts of those whose label is wrong."""
    rows = [[text_of(number), truth(text_of(number + ((number + 1) % every == 0)))] for number in range(count)]
    return rows, {text for text, label in rows if label != truth(text)}


def with_tags(rows):
    """Gives labelled rows a second tag. Tags that always kept their places would be read as one label's levels."""
    return [[text, "|".join(sorted([label, "wet" if label == "rain" else "dry"]))] for text, label in rows]


def settled(service, path):
    """Waits until the suggestions know every answer, and returns the labeling."""

    def reached():
        labeling = service.get(path)
        assert not labeling["error"], labeling["error"]
        return not labeling["is_learning"] and labeling

    return wait_for(reached, 120)


def next_rows(service, path, limit=10):
    return service.get(f"{path}/next", limit=limit)["data"]


def answer(service, path, row, given):
    response = service.http.put(f"{path}/rows/{row}", json={"answer": given})
    assert response.status_code == 200, response.text
