"""The schemas of a labeling, of its rows and of their requests."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from tiletune.app.answering.texts import LabelTask
from tiletune.app.errors import Fault
from tiletune.app.planning.job_request import Name
from tiletune.app.planning.survey import AnyColumns
from tiletune.app.schemas.common import List, Paging
from tiletune.app.store.records import Label, LabelingKind
from tiletune.engine.data.formats.values import comparable
from tiletune.engine.data.rows.labels import MAX_LABEL_CHARS, MAX_LABELS
from tiletune.engine.record import Record

LabelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL_CHARS)]
Description = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]
Answer = str | list[str]


class DescribedLabel(Record):
    """A label may have a description, from which its suggestions start."""

    name: LabelName
    description: Description = ""


class LabelingData(AnyColumns):
    """These options say how a labeling's file is read. Those left out are found from the file."""


class LabelingRequest(Record):
    """This request names the rows to work on: those of a `file`, of a `job` or of an `evaluation`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"file": "file-ID", "labels": ["billing", "delivery"]}]})

    file: Name | None = Field(default=None, description="Its rows that have no label are asked.")
    job: Name | None = Field(default=None, description="The labels or tags of its training file are checked.")
    evaluation: Name | None = Field(default=None, description="Its rows that need review are asked.")
    check: bool = Field(default=False, description="The labels or tags that the `file` has are checked instead.")
    labels: list[LabelName | DescribedLabel] = Field(
        default=[], max_length=MAX_LABELS, description="Any other labels in the `file` are added to these."
    )
    data: LabelingData | None = None
    model: Name = Field(default="auto", description="This is the encoder that suggests or checks labels.")

    @property
    def described(self) -> list[Label]:
        return [Label(name=each) if isinstance(each, str) else Label(**each.model_dump()) for each in self.labels]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.file, self.job, self.evaluation].count(None) != 2:
            raise ValueError("give one of file, job and evaluation")
        if not self.file and (self.labels or self.data or self.check):
            raise ValueError("labels, data and check go with file, so leave them out")
        if len({comparable(label.name) for label in self.described}) < len(self.labels):
            raise ValueError("name each label once")
        return self


class LabelChange(Record):
    """This request adds a label, or changes the one that has this `name`."""

    name: LabelName
    description: Description | None = None
    rename_to: LabelName | None = None
    merge_into: LabelName | None = Field(default=None, description="Its rows get this label. This cannot be undone.")

    @model_validator(mode="after")
    def _merges_alone(self) -> Self:
        if self.merge_into and (self.rename_to or self.description):
            raise ValueError("a merged label is gone, so leave out rename_to and description")
        return self


class AnswerRequest(Record):
    """This request answers a row, and every other row with the same text."""

    answer: LabelName | Annotated[list[LabelName], Field(max_length=MAX_LABELS)] | None = Field(
        description="Give a label, or a list for `tags`. Null skips the row."
    )


class LabelingPaging(Paging):
    """These parameters choose one page of the labelings, and can keep only those of one file."""

    file: Name | None = None


class LabelCount(Record):
    """A label comes with the number of a person's answers that have it."""

    name: str
    description: str
    answers: int


class LabelingAccuracy(Record):
    """This is the suggestions' accuracy, measured on answered rows that were drawn at random and never learnt from."""

    rows: int
    accuracy: float
    interval: tuple[float, float] = Field(description="This is its 95% interval.")
    accuracy_at_half: float = Field(description="This is measured with only the first half of the other answers.")
    still_helps: bool | None = Field(description="Whether the second half gained. Null if the rows cannot tell.")


class ConfusedLabels(Record):
    """A check took these two labels for each other in so many rows, which is this share of those with either."""

    labels: tuple[str, str]
    rows: int
    share: float


class Labeling(Record):
    """A labeling holds a person's answers to some of a file's rows. The file itself is never changed."""

    id: str
    object: Literal["labeling"] = "labeling"
    created_at: int
    file: str
    filename: str
    kind: LabelingKind
    task: LabelTask
    model: str | None = Field(description="This is the encoder. A review needs none.")
    status: Literal["preparing", "ready", "failed"] = Field(description="Until it is ready, nothing is suggested.")
    error: Fault | None = Field(
        description="This keeps suggestions from being made. They are tried again by themselves."
    )
    revision: int = Field(description="This counts the changes to its answers and its labels.")
    is_learning: bool = Field(description="This is true until the suggestions know every answer and every vector.")
    embedded_rows: int
    rows_to_embed: int
    labels: list[LabelCount]
    rows: int
    labelled_rows: int = Field(description="These had a label in the file.")
    answered: int
    skipped: int
    left: int = Field(description="This counts the different texts that are still to be asked.")
    accuracy: LabelingAccuracy | None
    near_duplicates: int = Field(description="A check found so many pairs of like texts with different answers.")
    confused: list[ConfusedLabels]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    job: dict[str, Any] = Field(description="Add its upload as `training_file`, and this body trains on the answers.")
    disk_bytes: int


class Suggestion(Record):
    """A suggestion is no answer until a person gives it."""

    answer: Answer
    probability: float | None = Field(description="This is estimated, and is calibrated only in a review.")


class NearDuplicate(Record):
    """This row says nearly the same as another, and has a different answer in the file."""

    row: int
    location: str
    text: str
    in_file: Answer | None


class LabelingRow(Record):
    """A row holds one of the file's texts."""

    id: str
    object: Literal["labeling.row"] = "labeling.row"
    row: int = Field(description="This counts the file's rows of data from 1, without its header.")
    location: str
    text: str
    cells: dict[str, str] = Field(description="These are the starts of the row's own values, by their columns.")
    in_file: Answer | None = Field(description="This is the answer that the file has.")
    answer: Answer | None = Field(description="This is the person's answer.")
    skipped: bool
    kept_apart: bool = Field(description="Such a row measures the accuracy, so it has no suggestions.")
    suggestions: list[Suggestion] = Field(description="The likeliest comes first.")
    suspicion: float | None = Field(description="A check estimates this chance that `in_file` is wrong.")
    near_duplicate: NearDuplicate | None


class StoredAnswer(Record):
    """This reply confirms that a row's answer is stored, or taken back."""

    object: Literal["labeling.answer"] = "labeling.answer"
    row: int
    answer: Answer | None
    revision: int = Field(description="The labeling has this revision now.")


class NextRows(List[LabelingRow]):
    """This list has the rows to answer next, in order. Answer them to get more."""

    model_config = ConfigDict(json_schema_extra={"description": __doc__})

    labeling: Labeling
