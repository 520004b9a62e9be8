"""Compares a reply's calls with the right ones. Their order does not count, nor does what is said beside them."""

from collections import Counter

from tiletune.engine.evaluation.json_fields import is_same_object
from tiletune.engine.evaluation.scores import MOST_NAMES, Confusion, LabelScore
from tiletune.engine.text.chat import without_reasoning
from tiletune.engine.text.tools import Call, calls_in

NO_CALL, _CUT_OFF = "(no call)", "(cut off)"
_CONFUSIONS_SHOWN = 20


def has_same_calls(expected: str, predicted: str, stopped: bool | None) -> bool:
    """Tells whether a reply makes exactly the right calls, which may be none."""
    if _is_cut_off(predicted, stopped):
        return False
    left = _calls(predicted)
    for wanted in _calls(expected):
        same = (call for call in left if call.name == wanted.name and is_same_object(wanted.arguments, call.arguments))
        if not (match := next(same, None)):
            return False
        left.remove(match)
    return not left


class CallCounts:
    """Counts the rows that offer tools, by the tools that they should call and those that were called."""

    def __init__(self) -> None:
        self._pairs: Counter[tuple[str, str]] = Counter()
        self._calling = self._right_tools = self._right_calls = self._others = self._right_others = 0

    def add(self, expected: str, predicted: str, stopped: bool | None) -> None:
        wanted, given = (" + ".join(sorted(call.name for call in _calls(each))) for each in (expected, predicted))
        if _is_cut_off(predicted, stopped):
            given = _CUT_OFF
        pair = wanted or NO_CALL, given or NO_CALL
        if pair in self._pairs or len(self._pairs) < MOST_NAMES:
            self._pairs[pair] += 1
        if not wanted:
            self._others += 1
            self._right_others += not given
        else:
            self._calling += 1
            self._right_tools += wanted == given
            self._right_calls += has_same_calls(expected, predicted, stopped)

    def scores(self) -> dict[str, float]:
        """Returns the scores that have any rows to be taken on."""
        shares = {
            "tool_accuracy": (self._right_tools, self._calling),
            "argument_accuracy": (self._right_calls, self._calling),
            "no_call_accuracy": (self._right_others, self._others),
        }
        return {name: right / rows for name, (right, rows) in shares.items() if rows}

    def details(self) -> dict[str, object]:
        """Returns a report's `labels` and `confusions`, in which a row's label is the names of its tools."""
        rows, given = Counter[str](), Counter[str]()
        for (wanted, called), count in self._pairs.items():
            rows[wanted] += count
            given[called] += count
        labels = tuple(
            LabelScore(
                label=name,
                rows=count,
                given=given[name],
                precision=self._pairs[name, name] / max(1, given[name]),
                recall=self._pairs[name, name] / count,
                known=True,
            )
            for name, count in rows.most_common()
        )
        wrong = [
            Confusion(expected=a, predicted=b, rows=count) for (a, b), count in self._pairs.most_common() if a != b
        ]
        return {"labels": labels, "confusions": tuple(wrong[:_CONFUSIONS_SHOWN])} if labels else {}


def _is_cut_off(predicted: str, stopped: bool | None) -> bool:
    """Tells whether a reply ran out of tokens with nothing to show, as one does in the middle of its call."""
    return stopped is False and not without_reasoning(predicted).strip()


def _calls(answer: str) -> list[Call]:
    return calls_in(without_reasoning(answer))
