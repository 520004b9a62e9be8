"""Defines the rules by which text became tokens, which are stored with a dataset and with the model trained on it."""

from typing import Literal

from tiletune.engine.record import Record

RulesVersion = Literal[1, 2, 3, 4]

RULES_KEY = "tiletune_token_rules"  # in a tuned model's tokenizer_config.json


class TokenRules(Record):
    """Says how text becomes tokens, beyond what the model's files and its chat template say.

    Add a version whenever the same files and text would give other ids, and keep the earlier ones working. Version 1
    is that of release 0.1.0. It adds no BOS token, splits the tokens that were added to a GPT-2 vocabulary, lays every
    reply out as the last one, leaves reasoning out, keeps a trailing end token as text, and trims by tokens.
    Versions 2 and 3 differ from 4 only in the datasets that they make, which `data/earlier_rules.py` explains.
    """

    version: RulesVersion = 4
    special_tokens: bool = False  # whether a special token's spelling in a user's text is read as that token


CURRENT_RULES = TokenRules()
FIRST_RULES = TokenRules(version=1)
