"""Gives tools a place in a chat template that has none.

The tools are listed in the system message, one on a line, which takes far fewer tokens than their JSON. Calls and
results are in Hermes' tags. The parameters are sorted, since Ollama forgets their order. `export/ollama_tools.py`
writes the same in Go. A tuned model keeps the statements in its own template.
"""

from string import Template

from tiletune.engine.text.chat import ChatTemplate
from tiletune.engine.text.system import after_settings, takes_system

_LAST_LINES = "{%- set messages = plain.messages -%}\n{%- set tools = none %}\n"

_STATEMENTS = Template(r"""{%- set plain = namespace(text='', role='', messages=[]) -%}
{%- for tool in tools or [] -%}
    {%- set schema = tool['function']['parameters'] or {} -%}
    {%- set plain.text = (plain.text or 'Tools that you can call:') ~ '\n' ~ tool['function']['name'] ~ '(' -%}
    {%- for name, each in (schema['properties'] or {}) | dictsort(true) -%}
        {%- set plain.text = plain.text ~ ('' if loop.first else ', ') ~ name -%}
        {%- set plain.text = plain.text ~ (': ' if name in (schema['required'] or []) else '?: ') -%}
        {%- if each['enum'] -%}
            {%- for value in each['enum'] -%}
                {%- set plain.text = plain.text ~ ('' if loop.first else '|') ~ value | tojson -%}
            {%- endfor -%}
        {%- elif each['type'] is string -%}
            {%- set plain.text = plain.text ~ each['type'] -%}
        {%- else -%}
            {%- set plain.text = plain.text ~ (each['type'] or ['any']) | join('|') -%}
        {%- endif -%}
        {%- for key in ['items', 'properties', 'anyOf', '$$ref'] -%}
            {%- if each is mapping and key in each and each[key] -%}
                {%- set plain.text = plain.text ~ ' ' ~ each[key] | tojson(separators=(',', ':')) -%}
            {%- endif -%}
        {%- endfor -%}
        {%- set plain.text = plain.text ~ (' [' ~ each['description'] ~ ']' if each['description'] else '') -%}
    {%- endfor -%}
    {%- set plain.text = plain.text ~ ')' -%}
    {%- if tool['function']['description'] -%}
        {%- set plain.text = plain.text ~ ' ' ~ tool['function']['description'] -%}
    {%- endif -%}
    {%- if schema['$$defs'] -%}
        {%- set plain.text = plain.text ~ ' ' ~ schema['$$defs'] | tojson(separators=(',', ':')) -%}
    {%- endif -%}
{%- endfor -%}
{%- if plain.text -%}
$listing
{%- endif -%}
{%- for message in messages -%}
    {%- if message['role'] == 'tool' -%}
        {%- set plain.text = '<tool_response>\n' ~ message['content'] ~ '\n</tool_response>' -%}
        {%- if plain.role == 'tool' -%}
            {%- set plain.text = plain.messages[-1]['content'] ~ '\n' ~ plain.text -%}
            {%- set plain.messages = plain.messages[:-1] -%}
        {%- endif -%}
        {%- set plain.messages = plain.messages + [{'role': 'user', 'content': plain.text}] -%}
    {%- elif message['tool_calls'] -%}
        {%- set plain.text = message['content'] or '' -%}
        {%- for call in message['tool_calls'] -%}
            {%- set given = call['function']['arguments'] -%}
            {%- set plain.text = plain.text ~ ('\n' if plain.text else '') ~ '<tool_call>\n{"name": "' -%}
            {%- set plain.text = plain.text ~ call['function']['name'] ~ '", "arguments": ' -%}
            {%- set plain.text = plain.text ~ (given if given is string else given | tojson) ~ '}\n</tool_call>' -%}
        {%- endfor -%}
        {%- set reply = {'role': 'assistant', 'content': plain.text$reasoning} -%}
        {%- set plain.messages = plain.messages + [reply] -%}
    {%- else -%}
        {%- set plain.messages = plain.messages + [message] -%}
    {%- endif -%}
    {%- set plain.role = message['role'] -%}
{%- endfor -%}
""")
_IN_THE_SYSTEM_MESSAGE = r"""    {%- if messages[0]['role'] == 'system' -%}
        {%- set plain.text = messages[0]['content'] ~ '\n\n' ~ plain.text -%}
        {%- set messages = messages[1:] -%}
    {%- endif -%}
    {%- set messages = [{'role': 'system', 'content': plain.text}] + messages -%}"""
_IN_THE_FIRST_MESSAGE = r"""    {%- set plain.text = plain.text ~ '\n\n' ~ messages[0]['content'] -%}
    {%- set messages = [{'role': messages[0]['role'], 'content': plain.text}] + messages[1:] -%}"""
_REASONING = ", 'reasoning_content': message['reasoning_content'] or ''"


def with_plain_tools(template: str, chat: ChatTemplate) -> str:
    """Returns a template that turns tools, calls and results into messages first. `chat` is the one as it stands."""
    statements = _STATEMENTS.substitute(
        listing=_IN_THE_SYSTEM_MESSAGE if takes_system(chat) else _IN_THE_FIRST_MESSAGE,
        reasoning=_REASONING if "reasoning_content" in template else "",
    )
    at = after_settings(template)
    return template[:at] + statements + _LAST_LINES + template[at:]


def after_plain_tools(template: str) -> int:
    """Returns where the statements of `with_plain_tools` end in a template, or 0 if it has none."""
    return template.index(_LAST_LINES) + len(_LAST_LINES) if _LAST_LINES in template else 0
