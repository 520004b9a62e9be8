"""Tries the grammar on its standard input, and prints llguidance's fault if there is one.

This is a process of its own because the library bounds only some of its work. A short schema can keep it busy for
hours, or overflow its stack.
"""

import os
import sys
import threading
import time

import llguidance

_CPU_SECONDS = 2  # other programs' load does not count, so the verdict does not depend on it
_BYTES_TRIED = 16


def _end_when_overdue(deadline: float) -> None:
    while time.process_time() < deadline:
        time.sleep(0.05)
    os._exit(2)


def _fault_of(grammar: str) -> str:
    """Compiles a grammar and writes the start of a text by it, since some of the work is put off until then."""
    limits = llguidance.LLParserLimits(verbose_errors=False)
    matcher = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar, log_level=0, limits=limits)
    if matcher.is_error():
        return matcher.get_error()
    for _ in range(_BYTES_TRIED):
        byte = max(filter(matcher.compute_logit_bias().__getitem__, range(128)), default=None)
        if byte is None or not matcher.consume_token(byte):
            break
    return ""


if __name__ == "__main__":
    threading.Thread(target=_end_when_overdue, args=(time.process_time() + _CPU_SECONDS,), daemon=True).start()
    sys.stdout.buffer.write(_fault_of(sys.stdin.buffer.read().decode()).encode())
