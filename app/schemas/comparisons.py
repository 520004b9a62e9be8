"""The schemas of a comparison of two evaluations, and of the rows on which they differ."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tiletune.app.answering.result import EvaluationRow
from tiletune.app.schemas.evaluations import RowsQuery
from tiletune.engine.errors import SettingError
from tiletune.engine.evaluation.comparison import Change, Comparison
from tiletune.engine.record import Record


class ComparisonQuery(Record):
    """This parameter chooses the evaluation to compare with."""

    older: str = Field(alias="with", max_length=200, description="Give the id of the old model's evaluation.")


class EvaluationComparison(Comparison):
    """A comparison sets two evaluations of one file side by side, row by row. All its figures are measured."""

    object: Literal["evaluation.comparison"] = "evaluation.comparison"
    old_evaluation: str
    new_evaluation: str
    old_model: str
    new_model: str


class ComparedRowsQuery(RowsQuery):
    """These parameters choose an evaluation's rows and their format, and can keep those that differ from another's."""

    older: str | None = Field(
        default=None, alias="with", max_length=200, description="Give the id of the old model's evaluation."
    )
    change: Change | None = Field(default=None, description="This keeps the rows that are fixed or broken since that.")

    @model_validator(mode="after")
    def _check_comparison(self) -> Self:
        if self.change and not self.older:
            raise SettingError("`change` needs the old model's evaluation. Give its id as `with`.", param="with")
        if self.older and self.format != "json":
            raise SettingError("Compared rows come only as JSON. Leave `format` out.", param="format")
        return self


class ComparedRow(EvaluationRow):
    """A row holds one of the file's rows and the model's answer to it, and in a comparison the old model's too."""

    old_predicted: str | None = Field(
        default=None, description="This is there only if the query has `with`.", exclude_if=lambda old: old is None
    )
