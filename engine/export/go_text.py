"""Writes texts into a Go template, so that Ollama reads them back unchanged."""

import json


def text_action(text: str) -> str:
    """Returns an action that writes a text. Within it, neither braces nor quotes mean anything to Ollama."""
    return "{{ " + quoted(text) + " }}" if text else ""


def quoted(text: str) -> str:
    """Returns a Go string. Ollama drops the characters of a Modelfile that are not printable, so those are escaped."""
    return "".join(
        each if each.isprintable() else f"\\U{ord(each):08x}" for each in json.dumps(text, ensure_ascii=False)
    )
