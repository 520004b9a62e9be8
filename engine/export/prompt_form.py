"""Has another program's chat template put a user's text into a `prompt_template` of one column.

Both languages follow `data/rows/prompting.py`. Only a user's message that ends the conversation is put in, and not
if it has the form already: if it has the template's own words, from the first to the last, whatever its white space.
"""

from tiletune.engine.data.formats.values import unix_lines
from tiletune.engine.data.prompt_template import template_names, template_texts
from tiletune.engine.text.jinja import literal

_SPACES = " \t\n\r"


def texts_around(template: str | None) -> list[str]:
    """Returns the texts that stand before, between and after a template's braces, if those all name one column."""
    if not template or len(template_names(template)) > 1:
        return []
    return template_texts(unix_lines(template))


def jinja_form(texts: list[str]) -> str:
    """Returns Jinja statements that change `messages`. llama.cpp splits a text only at a separator that is given."""
    opening, *inner, closing = map(_words, texts)
    squeezed = "".join(f" | replace({literal(space)}, '')" for space in _SPACES)
    lines = [
        "{%- if messages[-1]['role'] == 'user' and messages[-1]['content'] is string -%}",
        "{%- set form = namespace(text=messages[-1]['content'], rest='', found=true) -%}",
        "{%- set form.rest = form.text" + squeezed + " -%}",
    ]
    for place, words in enumerate([opening, *inner]):
        if words:
            test = f"{literal(words)} in form.rest" if place else f"form.rest.startswith({literal(words)})"
            lines += [
                "{%- set form.found = form.found and " + test + " -%}",
                f"{{%- set form.rest = form.rest.split({literal(words)})[1:] | join({literal(words)}) -%}}",
            ]
    if closing:
        lines += ["{%- set form.found = form.found and form.rest.endswith(" + literal(closing) + ") -%}"]
    filled = " + form.text + ".join(map(literal, texts))
    lines += [
        "{%- if not form.found -%}",
        "{%- set messages = messages[:-1] + [{'role': 'user', 'content': " + filled + "}] -%}",
        "{%- endif -%}",
        "{%- endif -%}",
    ]
    return "\n".join(lines) + "\n"


def go_form_test(texts: list[str]) -> tuple[str, str]:
    """Returns Go actions that read `$text`, and a condition that then holds if it has the form.

    Go's templates cannot search a text. So each byte but white space is added to `$seen` in hexadecimal, and `$stage`
    counts the template's own texts that have been found there.
    """
    opening, *inner, closing = (_words(text).encode().hex() for text in texts)
    sought = [(words, place > 0) for place, words in enumerate([opening, *inner]) if words]

    def keep_last(words: str) -> str:
        return f"{{{{ if gt (len $seen) {len(words)} }}}}{{{{ $seen = slice $seen 2 }}}}{{{{ end }}}}"

    lines = [
        '{{- $stage := 0 }}{{ $seen := "" }}',
        "{{- range $at := len $text }}{{ if not (eq (index $text $at) 9 10 13 32) }}",
        '  {{- $seen = printf "%s%02x" $seen (index $text $at) }}',
        f"  {{{{- if eq $stage {len(sought)} }}}}{keep_last(closing)}",
    ]
    for stage, (words, may_come_later) in enumerate(sought):
        found = f'{{{{ if eq $seen "{words}" }}}}{{{{ $stage = {stage + 1} }}}}{{{{ $seen = "" }}}}'
        missed = "" if may_come_later else f"{{{{ else if eq (len $seen) {len(words)} }}}}{{{{ break }}}}"
        lines += [f"  {{{{- else if eq $stage {stage} }}}}{keep_last(words)}{found}{missed}{{{{ end }}}}"]
    lines += ["  {{- end }}", "{{- end }}{{ end }}"]
    return "\n".join(lines), f'and (eq $stage {len(sought)}) (eq $seen "{closing}")'


def _words(text: str) -> str:
    return "".join(each for each in text if each not in _SPACES)
