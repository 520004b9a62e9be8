"""Dotted names are set alike for the command line, a sweep's grid and the advice on memory."""

import pytest
from typer import BadParameter

from tiletune.app.cli.job_body import nested
from tiletune.engine.dotted import with_fields


def test_fields_are_set_in_a_copy_and_beside_their_neighbours():
    body = {"lora": None, "data": {"system": "Be brief.", "header": True}}
    changed = with_fields(body, {"lora.rank": 4, "data.header": False, "seed": 1})
    assert changed == {"lora": {"rank": 4}, "data": {"system": "Be brief.", "header": False}, "seed": 1}
    assert body == {"lora": None, "data": {"system": "Be brief.", "header": True}}


def test_the_command_line_refuses_a_field_of_a_plain_value():
    with pytest.raises(BadParameter, match=r"seed has no fields, so seed\.low cannot be set"):
        nested({"seed": 1, "seed.low": 2})
