"""Turns a model's thinking on or off, if its chat template has the switch that Qwen3's has.

The choice is written into the template, so that it holds wherever the template goes. A model that was tuned in one mode
has not learnt the task in the other, so a program's own `enable_thinking` does not override it.
"""

import re

CHOICE = re.compile(r"\{%- set enable_thinking = (true|false) %\}\n")


def has_switch(template: str) -> bool:
    return "enable_thinking" in template


def with_thinking(template: str, thinking: bool) -> str:
    """Returns the template with this choice, in place of any earlier one. One that has no switch stays as it is."""
    if not has_switch(template):
        return template
    return f"{{%- set enable_thinking = {str(thinking).lower()} %}}\n{CHOICE.sub('', template)}"


def chosen_thinking(template: str) -> bool | None:
    """Returns the choice that is written into a template, if one is."""
    choice = CHOICE.search(template)
    return choice[1] == "true" if choice else None
