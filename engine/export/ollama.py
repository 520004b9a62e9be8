"""Writes a Modelfile for Ollama, which runs a Go template in place of the model's Jinja one."""

from tiletune.engine.export.gguf_families import GgufFamily
from tiletune.engine.export.go_text import quoted, text_action
from tiletune.engine.export.layout import Layout, Turn, find_layout, is_exact
from tiletune.engine.export.ollama_tools import ToolActions, tool_actions
from tiletune.engine.export.prompt_form import go_form_test
from tiletune.engine.export.tuned import TunedModel

OLLAMA_FILE = "ollama.gguf"  # for a model whose settings Ollama reads otherwise than llama.cpp

# Go's templates have no function that trims, so this one looks at each byte.
_TRIM = """{{- define "trim" }}{{ $size := len . }}{{ $start := $size }}{{ $end := $size }}
  {{- range $at := $size }}
    {{- if not (eq (index $ $at) 9 10 11 12 13 32) }}{{ $end = $size }}
      {{- if eq $start $size }}{{ $start = $at }}{{ end }}
    {{- else if and (lt $start $size) (eq $end $size) }}{{ $end = $at }}{{ end }}
  {{- end }}{{ slice . $start $end }}
{{- end }}
"""

_INEXACT = """# This model's chat template does not write every turn alike, which the TEMPLATE below cannot follow.
# Compare Ollama's replies with llama.cpp's, which runs the template that is in the GGUF file.
"""
_OWN_FILE = """# Ollama 0.24 makes a sliding window one token wider than a file says, so this file says one less.
# It has the weights of model.gguf, which is the one for llama.cpp and for all that is built on it.
"""
_WINDOW_PERIOD = 6
_OTHER_WINDOWS = """# Ollama gives a sliding window to five blocks in every six, which is not how this model has them.
# Its replies will therefore differ. llama.cpp runs the model as it is.
"""


def modelfile(model: TunedModel, family: GgufFamily, gguf_file: str) -> str:
    """Returns a Modelfile with the model's template, its system message and its way of decoding."""
    tokenizer, text = model.tokenizer, f"FROM ./{gguf_file}\n"
    if gguf_file == OLLAMA_FILE:
        text += _OWN_FILE
    if family.settings.get("attention.sliding_window_pattern", _WINDOW_PERIOD) != _WINDOW_PERIOD:
        text += _OTHER_WINDOWS
    if not model.type.has_prompts:
        text += "TEMPLATE {{ .Prompt }}\n"
    else:
        layout = find_layout(model)
        added = tokenizer.decode([tokenizer.bos]) if model.adds_bos and tokenizer.bos is not None else ""
        text += "" if is_exact(layout, model) else _INEXACT
        tools = tool_actions(model, layout, added) if model.task.tools else None
        text += f'TEMPLATE """{_go_template(layout, added, model.form, tools)}"""\n'
        # The template has it too, but `ollama show` shows this line. Beside tools, a template may write another.
        if _fits_in_quotes(layout.default_system) and not tools:
            text += f'SYSTEM """{layout.default_system}"""\n'
    for token in sorted(tokenizer.stop_tokens):
        text += f'PARAMETER stop "{tokenizer.decode([token])}"\n'
    text += "PARAMETER repeat_penalty 1\n"  # Ollama's default of 1.1 changes greedy replies
    return text + ("PARAMETER temperature 0\n" if model.is_greedy else "")


def _go_template(layout: Layout, added_bos: str, form: list[str], tools: ToolActions | None) -> str:
    """Returns a layout as a Go template, without the BOS token that Ollama adds by itself.

    $start is what precedes the next question. It is empty for the first, if the opening lies within that turn.
    """
    start = layout.question.before

    def opened_by(written: str, last_text: str) -> str:
        if last_text.endswith(start):
            return written + text_action(last_text.removesuffix(start))
        return written + text_action(last_text) + '{{ $start = "" }}'

    def either(field: str, given: str, otherwise: str) -> str:
        return "{{- if " + field + " }}" + given + "\n{{- else }}" + otherwise + "\n{{- end }}"

    opening = opened_by("", layout.opening.removeprefix(added_bos))
    if system := layout.system:
        written = _turn(system._replace(before=system.before.removeprefix(added_bos), after=""), ".System")
        opening = either(".System", opened_by(written, system.after), opening)
    question = _put_in(form) + "{{ $start }}" + _turn(layout.question._replace(before=""), "$text")
    reply, result, turn_end, after_results = _turn(layout.reply, "$text"), [], "", ""
    if tools:
        listing, after_results = opened_by(*tools.opening), tools.after_results
        if tools.with_system:
            listing = either(".System", opened_by(*tools.with_system), listing)
        opening = tools.tag + '{{ $previous := "" }}\n' + either(".Tools", listing, opening)
        reply = "{{ if .ToolCalls }}" + tools.calls + "{{ else }}" + reply + "{{ end }}"
        result, turn_end = ['  {{- else if eq .Role "tool" }}' + tools.result], "{{ $previous = .Role }}"
    lines = [
        "{{- $start := " + quoted(start) + " -}}",
        opening,
        "{{- range $place, $_ := .Messages }}{{ $text := .Content }}",
        '  {{- if eq .Role "assistant" }}' + after_results + reply,
        *result,
        '  {{- else if ne .Role "system" }}' + after_results + question + "{{ $start = " + quoted(start) + " }}",
        "  {{- end }}" + turn_end,
        "{{- end }}" + after_results + text_action(layout.asking),
    ]
    trims = any(turn and turn.trimmed for turn in (layout.system, layout.question, layout.reply))
    return (_TRIM if trims else "") + "\n".join(lines)


def _put_in(form: list[str]) -> str:
    """Returns actions that put `$text` between a form's texts, if it is the last message's and lacks them."""
    if not form:
        return ""
    search, has_form = go_form_test(form)
    filled = "{{- if not (" + has_form + ") }}{{ $text = print " + " $text ".join(map(quoted, form)) + " }}{{ end }}"
    lines = ["{{ if eq (len (slice $.Messages $place)) 1 }}", *search.split("\n"), filled, "{{- end }}"]
    return "\n    ".join(lines)


def _turn(turn: Turn, field: str) -> str:
    content = f'template "trim" {field}' if turn.trimmed else field
    return text_action(turn.before) + "{{ " + content + " }}" + text_action(turn.after)


def _fits_in_quotes(text: str) -> bool:
    """Tells whether a text is not empty, and can stand in a Modelfile's triple quotes, which know no escapes."""
    return bool(text) and '"""' not in text and text.replace("\n", "").isprintable()
