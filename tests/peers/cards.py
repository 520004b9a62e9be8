"""Runs the code on a download's card."""

import json
import pathlib
import re
import textwrap

import peft
import safetensors.torch
import sentence_transformers
import torch
import transformers


def run_the_card(folder, **names):
    """Runs the first code for another program under the card's "Loading", and returns the names that it sets."""
    card = (folder / "README.md").read_text("utf-8")
    code = re.search(r"## Loading.*?\n\n(?!    model = tiletune)((?:    [^\n]*\n)+)", card, re.DOTALL)[1]
    modules = json, pathlib, peft, safetensors, sentence_transformers, torch, transformers
    exec(textwrap.dedent(code), names := names | {each.__name__: each for each in modules} | {"folder": str(folder)})
    return names
