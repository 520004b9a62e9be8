"""Gathers what a user should know of a base model's weights before training on them."""

from tiletune.engine.models.weights import Weights
from tiletune.engine.training.end_token import end_token_warnings
from tiletune.engine.training.spec import RunSpec

_HEAD_IGNORED = (
    "The base model's config.json ties its head to its embedding, but its weights hold an lm_head that differs, which "
    "is not used. To use it, set tie_word_embeddings to false."
)


def base_warnings(spec: RunSpec) -> list[str]:
    """Returns the warnings for a run's base.

    Raises SettingError if the run cannot work on that base, and ModelError if its weights are not in its folder.
    """
    warnings = [_HEAD_IGNORED] if Weights(spec.model_folder).ignores_a_head() else []
    return warnings + end_token_warnings(spec)
