"""The licence that a base model's card names."""

import pytest

from tiletune.engine import hub


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        (b"---\nlanguage: en\nlicense: mit\n---\n# Model\n", "mit"),
        (b'\xef\xbb\xbf---\r\nlicense: "apache-2.0"\r\n---\r\n', "apache-2.0"),
        (b"---\nlanguage: en\n---\nlicense: mit\n", None),
        (b"license: mit\n", None),
        (b"---\nlicense: {name: mit}\n---\n", None),
        (b"---\nlicense: [mit\n---\n", None),
        (b"\xff\xfe", None),
        (None, None),
    ],
)
def test_only_sound_front_matter_names_a_licence(tmp_path, card, licence):
    if card:
        (tmp_path / "README.md").write_bytes(card)
    assert hub.licence_of(tmp_path) == licence
