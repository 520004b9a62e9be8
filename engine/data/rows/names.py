"""Lists the names that data sets give to their columns and keys, and compares names."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

from tiletune.engine.data.prompt_template import without_braces

TEXT = ("text", "content", "body", "document", "note", "notes", "message", "article", "story", "sentence")
PROMPT = ("prompt", "instruction", "question", "input", "query", "user", "human", "request", "q")
COMPLETION = ("completion", "output", "response", "answer", "reply", "assistant", "target", "a")
# What these hold is meant to be asked, even if it is a date or a code.
PLAIN_PROMPTS = ("prompt", "input", "text", "question", "query", "instruction", "inputs", "input_text", "text_input")
# These may name the text or the prompt, but beside a longer column they are an author or a remark.
BYSTANDERS = ("user", "note", "notes")
MESSAGES = ("messages", "conversations", "conversation")
# These prompts and replies count only as pairs, and only where the names above give no reading.
RARE_PAIRS = (("input_text", "output_text"), ("text_input", "output"), ("inputs", "targets"), ("problem", "solution"))
CONTEXT = ("input", "context", "contexts", "passage", "passages")
SYSTEM = ("system", "system_prompt", "system_message", "system_instruction", "systeminstruction")
HISTORY = ("history", "chat_history", "conversation_history")
REASONING = ("reasoning_content", "reasoning", "thinking", "thought", "chain_of_thought", "cot")
CHOSEN = ("chosen", "chosen_response", "response_chosen", "preferred_output")
REJECTED = ("rejected", "rejected_response", "response_rejected", "rejected_messages", "non_preferred_output")
TOOLS = ("tools", "functions")
LABELS = (
    *("label", "labels", "category", "categories", "class", "classification", "intent", "sentiment", "queue"),
    *("department", "team", "topic", "emotion", "tag", "tags"),
)
# These name a column that has any number of labels in a row. `accept` is Prodigy's.
TAGS = ("labels", "tags", "categories", "cats", "classes", "intents", "topics", "emotions", "genres", "accept")
SPANS = ("spans", "entities", "ents", "ner_tags", "ner", "slots", "labels", "label", "annotations", "tags")
TOKENS = ("tokens", "words", "token", "word")
QUERIES = ("query", "anchor", "question", "queries", "search_query", "query_text", "q")
PASSAGES = (
    *("positive", "pos", "positives", "positive_passage", "positive_passages", "positive_ctxs", "positive_document"),
    *("passage", "passages", "passage_text", "relevant_passage", "document", "doc"),
)
PASSAGE_KEYS = (*PASSAGES, *TEXT, "contents", "context", "contexts", "paragraph", "chunk")
RELEVANCE = ("label", "relevant", "is_relevant", "relevance", "score")  # 0 says that a passage is not its query's
FOLDER = "folder"  # the column that a zip's documents have, if it is asked for
HELD_OUT = ("test", "testing", "validation", "valid", "val", "dev", "eval", "evaluation", "holdout", "heldout")
MEDIA = tuple(
    kind + ending
    for kind in ("image", "img", "photo", "audio", "video")
    for ending in ("", "s", "_url", "_urls", "_path", "_paths", "_file", "_base64")
)
# Each mark is listed with the value that means "do not train this". On a message, all of them are marks.
SURE_MARKS = {
    **dict.fromkeys(
        ("sample_weight", "loss_scale", "loss_weight", "loss_mask", "train", "trainable", "kto_tag"), False
    ),
    **dict.fromkeys(("skip", "ignore", "exclude", "do_not_train", "not_annotated"), True),
}
MARKS = {  # on a row, the others may as well be facts about it
    **SURE_MARKS,
    **dict.fromkeys(("weight", "loss", "training", "label"), False),
    **dict.fromkeys(("mask", "masked", "rejected"), True),
}
# These may have been meant otherwise, since no training tool made them up.
EVERYDAY_MARKS = frozenset(name for name in MARKS if "_" not in name) - {"label"}
VERDICTS = ("label", "kto_tag", "rejected", "not_annotated")  # these marks say that the reply is wrong
# These may repeat from row to row as labels do, but say what a text is part of, or have a role of their own.
NEVER_ANSWERS = frozenset(
    ("title", "heading", "chapter", "section", "book", "name", "speaker", "sender", "user", "role", "from", "split")
).union(SURE_MARKS, SYSTEM, CONTEXT, MEDIA, TOOLS)
# These are not taken for labels unasked, though they may be.
NEVER_LABELS = NEVER_ANSWERS.union(MARKS, REJECTED) - {"loss", "rejected"}
# These belong with a document, and are not what follows from it.
BESIDE_DOCUMENTS = ("subject", "subtitle", "comments", "note", "notes", "slug", "permalink")

_SUBJECT_WORDS = frozenset(("subject", "title", "summary", "headline", "heading", "subtitle")).union(
    ("betreff", "objet", "asunto", "assunto", "oggetto", "onderwerp"),  # as mail programs call it
    ("titel", "titre", "título", "titulo", "titolo", "überschrift", "zusammenfassung", "résumé", "resumen"),
)
_TEXT_WORDS = frozenset(
    {*TEXT, *CONTEXT, "prompt", "instruction", "question", "query", "request", "description", "details"}
    | {"beschreibung", "nachricht", "kontext", "texte", "contexte", "texto", "mensaje", "descripción", "contexto"}
) - {"note", "notes"}
_PERSONAL_WORDS = frozenset(
    {"name", "surname", "user", "customer", "client", "requester", "reporter", "assignee", "agent", "owner", "contact"}
    | {"sender", "recipient", "from", "to", "cc", "by", "company", "organization", "organisation", "signature"}
    | {"address", "adresse", "street", "city", "town", "country", "location", "postcode", "zip", "phone"}
)
_AFTERTHOUGHT_WORDS = frozenset(
    {*COMPLETION, *REASONING, "replies", "resolution", "solution", "outcome", "result", "status", "action", "decision"}
    | {"reason", "rationale", "explanation", "justification", "note", "notes", "remarks", "agent", "internal"}
    | {"annotator", "prediction", "predicted", "routing", "closing", "closure", "fix", "workaround", "verdict"}
    | {"lösung", "antwort", "ergebnis", "réponse", "résolution", "solución", "respuesta", "resposta", "oplossing"}
) - {"a"}
# These may name the text itself, but beside it they are what someone made of it.
_REMARK_WORDS = frozenset(
    {"comment", "comments", "cause", "diagnosis", "findings", "conclusion", "analysis", "assessment", "taken", "done"}
    | {"kommentar", "bemerkung", "ursache", "commentaire", "comentario", "causa"}
)
_STATISTIC = re.compile(
    r"(.*_)?(len|length|size|words|chars|characters|bytes|lines|perplexity|(lang|language)_(score|prob\w*))|(n|num)_.*"
    r"|likes|retweets|reposts|replies|quotes|shares|views|favou?rites|(up|down)?votes|claps|followers"
)
_CRAWL = ("url", "dump", "file_path", "language_score", "token_count")

_SPLIT = re.compile(
    rf"(.*_)?split(_name|_type)?|(data_?|sub)?set|partition|fold|usage|ml_use|train_(or_)?test|is_({'|'.join(HELD_OUT[:3])})"
)
_NUMBERED = re.compile(r"column_[1-9]\d{0,4}")
_METADATA = re.compile(
    r"(.*_)?(ids?|uu?id|guid|idx|index|hash|date|time|datetime|timestamp|unixtime|url|uri|version|count|tokens)"
    r"|(created|updated|modified|edited|published)(_.*)?|unnamed:_\d+|__index_level_\d+__|#|no\.?|row|number"
    r"|source|origin|link|author|username|licen[cs]e|lang|language|dataset|file|file_?name|path|page|year"
    r"|meta|metadata|model|total|usage|finish_reason|conv|thread|session"
    r"|annotators?|annotation_(agent|approver)|completed_by"
)


@lru_cache(maxsize=1024)
def _folded(name: str) -> str:
    return re.sub(r"[\s-]+", "_", without_braces(name).strip().casefold())


def folded(name: str) -> str:
    """Returns a name in the form in which names are compared: lower case, with _ for spaces and hyphens."""
    return _folded(name) if len(name) < 100 else _folded.__wrapped__(name)  # a long cell is not worth keeping


def among(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Returns the names that match one of `wanted` when folded, in the order of `wanted`."""
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        spellings.setdefault(folded(name), []).append(name)
    return [name for usual in wanted for name in spellings.get(usual, ())]


def first(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """Returns the name that matches the earliest of `wanted`, or None if no name matches."""
    return next(iter(among(names, wanted)), None)


def words_of(name: str) -> list[str]:
    """Returns a name's words in lower case, whether spaces, hyphens, underscores or capitals part them."""
    return folded(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).split("_")


def is_metadata(name: str) -> bool:
    """Tells whether a name plainly stands for an id, a date, a source or the like, which no model should learn."""
    return _METADATA.fullmatch("_".join(words_of(name))) is not None


def is_text(name: str) -> bool:
    """Tells whether a name stands for a text or its subject, as `body`, `Subject:` and `ticket_description` do."""
    return is_subject(name) or not _TEXT_WORDS.isdisjoint(letters_of(name)[-1:])


def is_subject(name: str) -> bool:
    """Tells whether a name stands for the line that opens a text."""
    return not _SUBJECT_WORDS.isdisjoint(letters_of(name)[-1:]) or folded(name) == "subject_line"


def is_input(name: str) -> bool:
    """Tells whether a name plainly stands for a part of what is asked, as `body` does and `meaning_text` does not."""
    return is_subject(name) or (is_text(name) and len(letters_of(name)) == 1)


def is_statistic(name: str, names: Iterable[str]) -> bool:
    """Tells whether numbers under this name measure a document, as its length does, or a score in a web crawl."""
    words = words_of(name)
    return bool(_STATISTIC.fullmatch("_".join(words))) or (words[-1] == "score" and len(among(names, _CRAWL)) > 1)


def is_personal(name: str) -> bool:
    """Tells whether a name stands for who someone is or where, as `Customer name` and `Shipping address` do."""
    words = letters_of(name)
    if len(words) > 3 or is_text(name):  # a form's question may have any word in it
        return folded(name) == "job_title"
    return "address" in words or not _PERSONAL_WORDS.isdisjoint(words[-1:])


def is_afterthought(name: str) -> bool:
    """Tells whether a name stands for what is written once the answer is known, such as a ticket's resolution."""
    words = letters_of(name)
    return len(words) < 4 and not _AFTERTHOUGHT_WORDS.union(LABELS).isdisjoint(words)


def is_remark(name: str) -> bool:
    """Tells whether a name stands for what was made of a text or done about it, as `Parts swapped` does."""
    words = letters_of(name)
    is_done = len(words) > 1 and re.fullmatch(r"\w{2,}[^e]ed", words[-1]) is not None
    return len(words) < 4 and (is_done or not _REMARK_WORDS.isdisjoint(words))


def letters_of(name: str) -> list[str]:
    """Returns a name's words, without digits and punctuation."""
    return re.findall(r"[^\W\d_]+", " ".join(words_of(name)))


def is_split(name: str) -> bool:
    """Tells whether a name stands for a column that says which rows are for training, and which for testing."""
    return _SPLIT.fullmatch("_".join(words_of(name))) is not None


def split_named(text: str) -> Literal["train", "test"] | None:
    """Returns the kind of split that a text such as `Training` or `validation_2` names. All held-out ones are tests."""
    word = re.sub(r"(_?(set|data|split|(mis)?matched|\d+))+$", "", folded(text[:40]).replace("_out", "out"))
    return "train" if word in ("train", "training") else "test" if word in HELD_OUT else None


def label_names(names: Iterable[str]) -> list[str]:
    """Returns the names that stand for labels, the likeliest first.

    A label in words, as in `label_text`, outranks `label`, which is then its number. Then come the usual names, those
    that end with one, such as `Support Queue`, and last those such as `category_id`.
    """
    ranks = {}
    for name in names:
        words = words_of(name)
        ending = words.pop() if len(words) > 1 and words[-1] in ("text", "name", "id") else ""
        if words[-1] in LABELS and len(words) <= 2 and not is_prediction(name):
            ranks[name] = (ending == "id", len(words), LABELS.index(words[-1]), not ending)
    return sorted(ranks, key=ranks.__getitem__)


def is_plural(name: str) -> bool:
    """Tells whether a name stands for any number of labels, as `tags` and `Product Categories` do."""
    return len(words := words_of(name)) <= 2 and words[-1] in TAGS and not is_prediction(name)


def is_prediction(name: str) -> bool:
    """Tells whether a name stands for what a model answered, which is not the right answer."""
    return folded(name).startswith(("predict", "needs_review")) or is_suggestion(name)


def is_suggestion(name: str) -> bool:
    """Tells whether a name stands for what a labelling tool proposed, as Argilla's `label.suggestion` does."""
    return re.search(r"[.-]suggestion\b", name) is not None


def numbered(column: int) -> str:
    """Returns the name of a column, counted from 0, in a table that has no header."""
    return f"column {column + 1}"


def is_numbered(name: str) -> bool:
    """Tells whether a name is one that `numbered` gives."""
    return _NUMBERED.fullmatch(folded(name)) is not None


def twins(name: str, names: Iterable[str]) -> list[str]:
    """Returns the later columns that have the same heading as this one, and are told apart by their numbers."""
    return [other for other in names if other.startswith(f"{name} (column ")]


def listed(names: Sequence[str]) -> str:
    """Returns names as a message shows them, in quotes and cut short."""
    return ", ".join(repr(name[:60]) for name in names[:40]) + (", …" if len(names) > 40 else "")
