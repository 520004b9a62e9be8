"""Tokenizes, trims and splits a job's files by a plan, and writes the dataset."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np

from tiletune.engine.data.formats.progress import expect_last_passes
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.options import FileReading
from tiletune.engine.data.plan import Inputs, Plan, blaming, examples_of, nothing_left
from tiletune.engine.data.reading import Source
from tiletune.engine.data.rows.names import listed
from tiletune.engine.data.summary import DataSummary, LabelCount, ToolCount
from tiletune.engine.data.tokens import holdout, pairs, whole_texts
from tiletune.engine.data.tokens.corpus import Corpus
from tiletune.engine.data.tokens.dataset import MANIFEST_FILE, Manifest, Split, write_checksums
from tiletune.engine.data.tokens.label_warnings import warn_of_labels, warn_of_rare_names, warn_of_unknown_labels
from tiletune.engine.data.tokens.parent import warn_of_labels_without_rows
from tiletune.engine.data.tokens.repeats import hashes_across_files, warn_of_repeats
from tiletune.engine.data.tokens.row_split import RowSplit
from tiletune.engine.data.tokens.sampling import sampled
from tiletune.engine.data.tokens.splitting import Splitter, SplitWriter
from tiletune.engine.data.tokens.tool_rows import write_held_out
from tiletune.engine.data.validation_file import (
    blaming_the_validation_file,
    for_the_validation_file,
    validation_options,
)
from tiletune.engine.tasks.registry import TASKS
from tiletune.engine.text.chat import Message, tools_of
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer

_TEXT_LENGTH = 128
_LONGEST_SEQUENCE = 131_072  # that a run takes
_LARGEST_SHARE = 0.2  # that a task's `least_held_out` takes
_PROMPTS, _PROMPT_TOKENS, _TOOL_PROMPT_TOKENS = 3, 256, 2048
_PLAIN_TOOLS = (
    "the model's chat template has no place for tools, so they are listed in the system message, and called within "
    "<tool_call> tags."
)
_SYSTEM_UNUSED = (
    "data.system is not trained, since the file has only documents. "
    "Give it prompts and replies, or leave data.system out."
)


def build(inputs: Inputs, plan: Plan, folder: Path) -> None:
    """Writes a dataset's files into an empty folder."""
    expect_last_passes(source.path for source in (inputs.training, inputs.validation) if source)
    with Corpus(folder) as corpus, Corpus(folder) as apart:
        builder = _Builder(inputs, plan, corpus, apart)
        with blaming("training_file"):
            builder.read_training_file()
            builder.check_training_file()
        builder.choose_length()
        if inputs.validation:
            with blaming_the_validation_file():
                builder.read_validation_file(inputs.validation)
        with blaming("training_file"):
            manifest = builder.write_splits(folder)
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(), encoding="utf-8")
    write_checksums(folder)


class _Builder:
    """Takes the steps of `build`. `apart` is for the examples that are held out before they are tokenized."""

    def __init__(self, inputs: Inputs, plan: Plan, corpus: Corpus, apart: Corpus) -> None:
        self._inputs, self._plan, self._corpus, self._apart = inputs, plan, corpus, apart
        self._form, self._findings, self._file = plan.form, plan.survey.findings, Where(inputs.training.name)
        length = inputs.sequence_length or min(inputs.context_length, _LONGEST_SEQUENCE)
        length = plan.encoder.window if plan.encoder else length
        self._trimmer = plan.trimmer(plan.tokenizer, length, self._findings, self._form, plan.survey.labels)
        self._tokenizing = plan.tokenizing(plan.tokenizer, self._trimmer, self._findings)
        self._splits_by_rows = inputs.options.split_by == "rows" and not inputs.validation
        self._share, self._out_of_fold_rows = holdout.nothing(corpus), 0
        self._validation_reading: FileReading | None = None

    def read_training_file(self) -> None:
        options, read = self._inputs.options, self._plan.read
        if self._splits_by_rows:
            rows = RowSplit(read, options, self._tokenizing.likeness, by_label=self._form.has_labels)
            self._tokenizing.add_all(rows.validation(), self._apart)
            read = rows.training
        self._tokenizing.add_all(sampled(read, options.max_examples, self._inputs.seed, self._findings), self._corpus)
        self._findings.detect(prompt_template=self._plan.survey.options.prompt_template)
        if not len(self._corpus):
            raise nothing_left(self._inputs.training, self._findings)
        self._tokenizing.report(self._file)
        if self._plan.survey.has_several_tables:
            warn_of_repeats(self._corpus, self._findings)
        share = self._choose_share()
        if self._plan.borrowed:
            own_openings = dict(self._corpus.openings)  # a job keeps its prompts, which must not be another file's
            self._tokenizing.add_all(self._plan.borrowed(self._findings), self._corpus)
            self._corpus.openings = own_openings
        self._share = share._replace(examples=np.pad(share.examples, (0, len(self._corpus) - len(share.examples))))

    def check_training_file(self) -> None:
        """Raises an error if the examples that were kept cannot serve the task, and warns of what will cost it."""
        corpus, asked, file, findings = self._corpus, self._inputs.task, self._file, self._findings
        if asked:
            TASKS[asked].check_kinds(file, has_conversations=any(corpus.is_conversation))
        if self._form.has_labels and len(self._label_counts()) < 2:
            cure = "Raise data.max_examples or hyperparameters.sequence_length, or add rows of another label."
            raise file.error(f"the rows that are kept all have one label. {cure}")
        if corpus.labels:
            warn_of_labels(corpus, file, findings)
            warn_of_labels_without_rows(
                [label for label, rows in self._label_counts().items() if not rows], file, findings
            )
        if corpus.names:
            warn_of_rare_names(corpus, file, findings)
        parent = self._inputs.parent
        earlier = parent.task.labels if parent and corpus.names and parent.task.name == self._form.name else ()
        if lost := [name for name in earlier if name not in corpus.names]:
            cure = "To keep them, train on the earlier rows too."
            findings.warn(file, f"the model will no longer give {listed(lost)}, since no row has them. {cure}")
        if self._plan.encoder and self._inputs.parent and not self._inputs.validation:
            cure = "For a fair score, give a validation_file of new rows, or start from a base model."
            findings.warn(file, f"any of these rows that the earlier job trained on flatter the score. {cure}")
        if self._inputs.options.system and not any(corpus.is_conversation):
            findings.warn(file, _SYSTEM_UNUSED)

    def choose_length(self) -> None:
        """Chooses a sequence length that fits the longest conversation, and a block of text if there is any text.

        Conversations are computed at their own lengths, so room for the longest costs the others nothing.
        """
        trimmer = self._trimmer
        if self._inputs.sequence_length or trimmer.was_needed or self._plan.encoder:
            return
        lengths, conversations = np.diff(self._corpus.bounds), np.array(self._corpus.is_conversation, bool)
        text = min(_TEXT_LENGTH, int(lengths[~conversations].sum()) - 1)
        trimmer.sequence_length = min(math.ceil(max(text, trimmer.longest, 1) / 16) * 16, trimmer.sequence_length)

    def read_validation_file(self, source: Source) -> None:
        found, file, training = self._plan.survey, Where(source.name), self._findings
        own = Findings(skipped=training.skipped)
        options = validation_options(source, self._inputs, found, own)
        self._tokenizing.add_all(examples_of(source, options, found, own, held_out=True), self._apart)
        if not len(self._apart):
            raise nothing_left(source, training)
        if shared := int(np.isin(self._apart.prompt_hashes, self._corpus.prompt_hashes).sum()):
            lost = f"{shared:,} of these {len(self._apart):,} examples are also in the training data, which flatters"
            own.warn(file, f"{lost} the model. Remove them from one of the files.")
        warn_of_unknown_labels(self._apart, self._corpus, file, own)
        training.notes += map(for_the_validation_file, own.notes)
        training.warnings += map(for_the_validation_file, own.warnings)
        self._validation_reading = FileReading.model_validate(own, from_attributes=True)

    def write_splits(self, folder: Path) -> Manifest:
        corpus, apart, tokenizer, length = (
            self._corpus,
            self._apart,
            self._plan.tokenizer,
            self._trimmer.sequence_length,
        )
        splitter = Splitter(tokenizer, self._trimmer)
        with ExitStack() as stack:
            train, held_out = (stack.enter_context(SplitWriter(folder, name)) for name in ("train", "validation"))
            splitter.split(corpus, train, held_out, self._share)
            found = splitter.found(corpus)
            splitter.count_as_held_out(corpus, self._out_of_fold_rows)
            splitter.split(apart, held_out, held_out, holdout.nothing(apart))
            found |= splitter.found_held_out() | {"train": train.finish(length), "validation": held_out.finish(length)}
        if encoder := self._plan.encoder:
            whole_texts.write_rows(folder, corpus, apart, self._share)
        if tools := corpus.tool_rows.commonest:
            tokenizer = self._with_tools(folder)
        summary = self._summary(found | {"shared_prefix_tokens": 0 if encoder else len(train.shared_prefix)})
        openings = apart.openings if len(apart) else corpus.openings
        chosen = [openings[key] for key in sorted(splitter.held_out_hashes or openings)]
        blocks = Split(folder, "validation" if summary.validation.sequences else "train", length)
        task = Task(
            name=summary.task,
            labels=tuple(self._label_counts()),
            json_schema=self._plan.survey.json_schema,
            columns=summary.used_columns,
            system=self._plan.system,
            encoder=encoder,
            tools=tuple(tool.definition for tool in tools),
        )
        if encoder:
            task = self._form.completed(task, (row.label for row in Split(folder, "train", length).rows()), self._file)
        previews = (
            self._tokenizing.previews(corpus)
            if isinstance(self._tokenizing, whole_texts.TextTokenizing)
            else splitter.previews
        )
        return Manifest(
            summary=summary,
            examples=tuple(map(pairs.as_shown, previews) if self._form.has_pairs else previews),
            chat_template=tokenizer.chat_template,
            rules=tokenizer.rules,
            task=task,
            prompts={} if self._form.has_passages else dict(islice(_prompts(chosen, blocks, tokenizer), _PROMPTS)),
            validation_reading=self._validation_reading,
        )

    def _with_tools(self, folder: Path) -> Tokenizer:
        """Writes what the held-out calls are scored by, and returns the tokenizer whose template the model keeps."""
        corpus, apart, tokenizer = self._corpus, self._apart, self._plan.tokenizer
        held_out = np.flatnonzero(self._share.examples & np.array(corpus.is_conversation, bool)).tolist()
        write_held_out(
            folder, (corpus.tool_rows, held_out), (apart.tool_rows, np.flatnonzero(apart.is_conversation).tolist())
        )
        if not tokenizer.has_tools:
            self._findings.note(self._file, _PLAIN_TOOLS)
        return tokenizer.with_tools

    def _choose_share(self) -> holdout.HeldOut:
        """Chooses the share for validation. It is counted in rows where each row gets a score, and else in tokens."""
        corpus, options = self._corpus, self._inputs.options
        if self._inputs.validation or self._splits_by_rows:
            return holdout.nothing(corpus)
        if self._scores_out_of_fold():
            self._out_of_fold_rows = len(corpus)
            return holdout.nothing(corpus)
        if self._form.has_one_answer or self._form.has_pairs or corpus.tool_rows.commonest:
            least = min(_LARGEST_SHARE, self._form.least_held_out / len(corpus)) * self._inputs.share_is_left_open
            fraction = max(options.validation_fraction, least)
            return holdout.share_of_rows(corpus, corpus.label_ranks(), fraction, options.max_held_out)
        hashes = hashes_across_files(corpus) if self._plan.survey.has_several_tables else None
        return holdout.share_of_tokens(corpus, options.validation_fraction, hashes)

    def _scores_out_of_fold(self) -> bool:
        most = self._form.folds_below
        borrowed = self._plan.borrowed(Findings()) if self._plan.borrowed and self._plan.encoder else ()
        if not self._plan.encoder or not self._inputs.folds(
            len(self._corpus) + len(list(islice(borrowed, most))), self._form
        ):
            return False
        how = "Each is scored by a model that is trained without it, and the job's model is trained on them all."
        self._findings.note(self._file, f"with under {most:,} rows, none is held out. {how}")
        return True

    def _label_counts(self) -> dict[str, int]:
        counts = self._corpus.label_counts()
        return counts | {label: 0 for label in self._plan.kept_labels if label not in counts}

    def _summary(self, found: dict[str, object]) -> DataSummary:
        inputs, findings = self._inputs, self._findings
        is_named = self._form.has_one_answer or self._form.has_pairs  # the other tasks follow from the kind
        own = {
            "task": self._form.name if is_named else None,
            "labels": [LabelCount(label=label, count=count) for label, count in self._label_counts().items()] or None,
            "tools": [ToolCount(name=name, calls=n) for name, n in self._corpus.tool_rows.calls.most_common()] or None,
            "sequence_length": self._trimmer.sequence_length,
            "for_encoder": bool(self._plan.encoder),
            "out_of_fold_rows": self._out_of_fold_rows,
            "keeps_head": bool(
                self._plan.encoder and self._form.has_labels and inputs.parent and not inputs.parent.files
            ),
            "skipped": findings.skipped.tally(),
            "trimmed": self._trimmer.trimmed.tally(),
            **dict.fromkeys(self._plan.survey.varying_roles),  # or the files could not all be read again by its columns
        }
        summary = DataSummary.model_validate(vars(findings) | found | own, extra="ignore")
        if not summary.train.trained_tokens:
            raise nothing_left(inputs.training, findings)
        if inputs.options.validation_fraction and not inputs.validation and not summary.scored_rows:
            note = "There is too little data to hold any out, so there is no validation loss."
            return summary.model_copy(update={"notes": (*summary.notes, note)})
        return summary


def _prompts(openings: list[list[Message]], split: Split, tokenizer: Tokenizer) -> Iterator[tuple[str, list[int]]]:
    """Yields prompts to sample from, as text and tokens: conversations' openings, or else lines' first words."""
    for messages in filter(None, openings):
        if len(tokens := tokenizer.encode_prompt(messages)) <= (
            _TOOL_PROMPT_TOKENS if tools_of(messages) else _PROMPT_TOKENS
        ):
            yield messages[-1].content, tokens
    if openings:
        return
    for block in range(0, split.blocks, max(1, split.blocks // _PROMPTS)):
        text = [token for token in split[block].inputs.tolist() if token not in (tokenizer.bos, tokenizer.end_of_text)]
        lines = tokenizer.decode(text).split("\n")
        # A block starts anywhere, so its second line is the first that starts as a line does.
        for words in map(str.split, [*lines[1:], lines[0]]):
            if len(words) > 3:
                prompt = " ".join(words[:10])
                yield prompt, tokenizer.encode_opening(prompt)[:_PROMPT_TOKENS]
                break
