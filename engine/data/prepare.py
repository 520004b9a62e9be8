"""Reads, tokenizes, trims and splits a job's files into a dataset folder, once for the same inputs."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from tiletune.engine import durable
from tiletune.engine.data import holdout
from tiletune.engine.data.answers import with_objects, with_one_answer
from tiletune.engine.data.corpus import Corpus
from tiletune.engine.data.dataset import MANIFEST_FILE, Dataset, Manifest, Split, open_if_whole, write_checksums
from tiletune.engine.data.encoder import Encoder
from tiletune.engine.data.items import Conversation, Findings, Item, Where
from tiletune.engine.data.labels import warn_of_labels, warn_of_unknown_labels
from tiletune.engine.data.matching import matched
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.data.row_split import RowSplit
from tiletune.engine.data.sampling import sampled
from tiletune.engine.data.splitting import Splitter, SplitWriter
from tiletune.engine.data.summary import DataSummary, LabelCount
from tiletune.engine.data.survey import Survey, survey
from tiletune.engine.data.trimming import Trimmer
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import LABEL_TEMPLATE, RAW_TEMPLATE, Message
from tiletune.engine.text.rules import CURRENT_RULES, RulesVersion, TokenRules
from tiletune.engine.text.system import template_with_system
from tiletune.engine.text.task import Task, TaskName
from tiletune.engine.text.thinking import has_switch
from tiletune.engine.text.tokenizer import Tokenizer, load_tokenizer

_RULES_VERSION = 4  # part of the cache's key: raise it when the same files would give another dataset
_TEXT_LENGTH = 128
_LONGEST_DEFAULT = 1024
_PROMPTS, _PROMPT_TOKENS = 3, 256
_SYSTEM_UNUSED = (
    "data.system is not trained, since the file has only documents. "
    "Give it prompts and replies, or leave data.system out."
)


def _key(
    sources: tuple[Source, Source | None], tokenizer: Tokenizer, options: DataOptions, *settings: int | str | None
) -> str:
    """Returns the name of the cache folder for these inputs.

    A source is known by its path, name, size and time rather than by its content, since uploads never change.
    """
    files = [(s.path.name, s.name, s.path.stat().st_size, s.path.stat().st_mtime_ns) for s in sources if s]
    key = [
        _RULES_VERSION,
        files,
        tokenizer.identity,
        LABEL_TEMPLATE,
        options.model_dump(exclude={"shuffle"}),
        *settings,
    ]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]


def prepare(
    training: Source,
    validation: Source | None,
    model_folder: Path,
    options: DataOptions,
    sequence_length: int | None,
    context_length: int,
    cache: Path,
    *,
    task: TaskName | Literal["auto"] = "auto",
    seed: int = 0,
    rules_version: RulesVersion = CURRENT_RULES.version,
) -> Dataset:
    """Returns the dataset for a job's files, and builds it in a folder under `cache` unless it is already there.

    `model_folder` supplies the tokenizer. Without a `validation` file, a share of the training file is held out.
    Without a `sequence_length`, one is chosen that suits the data and is at most `context_length`. The `seed` chooses
    the sample for `options.max_examples`. An earlier `rules_version` gives the tokens that an earlier release made.

    Raises DataError if a file cannot be read, has nothing to train on, or cannot serve a `task` that is given.
    """
    rules = TokenRules(version=rules_version, special_tokens=options.special_tokens)
    tokenizer = load_tokenizer(model_folder, RAW_TEMPLATE if options.template == "raw" else None, rules)
    sample_seed = seed if options.max_examples else None
    settings = task, sequence_length, context_length, sample_seed
    folder = cache / _key((training, validation), tokenizer, options, *settings)
    if dataset := open_if_whole(folder):
        return dataset
    durable.discard(folder, into=cache)
    durable.remove_partials(cache)
    with durable.new_folder(folder) as scratch, ExitStack() as stack:
        with _blaming("training_file"):
            asked = None if task == "auto" else task
            plan = survey(training, options, asked) if rules_version > 1 else Survey(None, options)
            thinks = _thinks(training, plan, tokenizer) if rules_version > 1 else None
        tokenizer = with_template(tokenizer, options, plan.task, thinks)
        findings, file = plan.findings, Where(training.name)
        corpus = stack.enter_context(Corpus(scratch))
        length = sequence_length or min(_LONGEST_DEFAULT, context_length)
        trimmer = Trimmer(tokenizer, length, findings, plan.task, plan.labels)
        encoder = Encoder(tokenizer, trimmer, findings)
        read, other = partial(_examples, training, plan.options, plan), stack.enter_context(Corpus(scratch))
        by_rows = None
        if options.split_by == "rows" and not validation:
            with _blaming("training_file"):
                by_rows = RowSplit(read, options, by_label=plan.task == "label")
                encoder.add_all(by_rows.validation(), other)
        items = sampled(by_rows.training if by_rows else read, options.max_examples, seed, findings)
        _read(corpus, training, items, encoder, findings, "training_file")
        if rules_version > 1:
            _check_task(corpus, asked, plan.task, file)
        if corpus.labels:
            warn_of_labels(corpus, file, findings)
        if options.system and not any(corpus.is_conversation):
            findings.warn(file, _SYSTEM_UNUSED)
        if not sequence_length and not trimmer.was_needed:
            trimmer.sequence_length = min(_default_length(corpus, trimmer.longest), context_length)
        length = trimmer.sequence_length
        train, held_out = (stack.enter_context(SplitWriter(scratch, name)) for name in ("train", "validation"))
        splitter = Splitter(tokenizer, trimmer)
        share = holdout.nothing(corpus) if validation or by_rows else _held_out(corpus, options, plan.task)
        splitter.split(corpus, train, held_out, share)
        found = splitter.found(corpus)
        if validation:
            _read_validation(other, validation, options, plan, encoder)
            _warn_of_validation(other, corpus, Where(validation.name), findings)
        splitter.split(other, held_out, held_out, holdout.nothing(other))
        found |= splitter.found_held_out()
        openings = other.openings if len(other) else corpus.openings
        train_size, validation_size = train.finish(length), held_out.finish(length)
        if options.validation_fraction and not validation and not validation_size.sequences:
            findings.notes.append("There is too little data to hold any out, so there is no validation loss.")
        if not train_size.trained_tokens:
            raise _nothing_left(training, findings, "training_file")
        sizes = {"sequence_length": length, "train": train_size, "validation": validation_size}
        tallies = {"skipped": findings.skipped.tally(), "trimmed": trimmer.trimmed.tally()}
        counts = corpus.label_counts()
        labels = [LabelCount(label=label, count=count) for label, count in counts.items()]
        of_task = {"labels": labels or None, "shared_prefix_tokens": len(train.shared_prefix)}
        name = plan.task if plan.task in ("label", "json") else None  # the others follow from the examples' kind
        findings.detect(prompt_template=plan.options.prompt_template)
        summary = DataSummary.model_validate(vars(findings) | found | sizes | tallies | of_task | {"task": name})
        chosen = [openings[key] for key in sorted(splitter.held_out_hashes or openings)]
        blocks = Split(scratch, "validation" if validation_size.sequences else "train", length)
        manifest = Manifest(
            summary=summary,
            examples=tuple(splitter.previews),
            chat_template=tokenizer.chat_template,
            rules=tokenizer.rules,
            task=Task(
                name=summary.task,
                labels=tuple(counts),
                json_schema=plan.json_schema,
                columns=summary.used_columns,
                system=options.system,
            ),
            prompts=dict(islice(_prompts(chosen, blocks, tokenizer), _PROMPTS)),
        )
        del blocks  # Windows cannot rename the folder while a file in it is mapped
        (scratch / MANIFEST_FILE).write_text(manifest.model_dump_json(), encoding="utf-8")
        write_checksums(scratch)
    return Dataset(folder)


def check_readable(
    training: Source, validation: Source | None, options: DataOptions, task: TaskName | Literal["auto"] = "auto"
) -> None:
    """Raises the DataError that `prepare` would raise before its first token, such as for a column that is not there.

    It needs no model. It finds the training file's task and columns, and reads each file's first example.
    """
    with _blaming("training_file"):
        plan = survey(training, options, None if task == "auto" else task)
    readings = {"training_file": (training, plan.options)}
    if validation:
        readings["validation_file"] = validation, _validation_options(validation, options, plan, Findings())
    for param, (source, own_options) in readings.items():
        findings = Findings()
        with _blaming(param):
            if next(_examples(source, own_options, plan, findings), None) is None:
                raise _nothing_left(source, findings, param)


@contextmanager
def _blaming(param: str) -> Iterator[None]:
    """Gives `param` as its field to an error that names no field of the job."""
    try:
        yield
    except DataError as error:
        error.param = error.param or param
        raise


def _examples(source: Source, options: DataOptions, plan: Survey, findings: Findings) -> Iterator[Item]:
    """Yields a file's examples, in the form that the task trains."""
    items = read_items(source, options, findings)
    if plan.json_schema:
        return with_objects(with_one_answer(items, findings), plan.json_schema, findings, reorder=plan.reorders_keys)
    return with_one_answer(items, findings) if plan.task == "label" else items


def _check_task(corpus: Corpus, asked: TaskName | None, task: TaskName | None, file: Where) -> None:
    """Raises an error if the examples that were kept cannot serve the task."""
    if asked == "text" and any(corpus.is_conversation):
        cure = "Set data.text_column to the column that is to be continued, or leave task out."
        raise file.error(f"the task 'text' needs documents, and this has conversations. {cure}", "task")
    if asked == "reply" and not any(corpus.is_conversation):
        cure = "Set data.prompt_column and data.completion_column, or leave task out."
        raise file.error(f"the task 'reply' needs prompts with replies, and this has only documents. {cure}", "task")
    if task == "label" and len(corpus.labels) < 2:
        cure = "Raise data.max_examples or hyperparameters.sequence_length, or add rows of another label."
        raise file.error(f"the rows that are kept all have one label. {cure}", "training_file")


def _read_validation(corpus: Corpus, source: Source, options: DataOptions, plan: Survey, encoder: Encoder) -> None:
    """Adds a validation file's examples to a corpus."""
    findings = Findings(skipped=plan.findings.skipped, notes=plan.findings.notes, warnings=plan.findings.warnings)
    options = _validation_options(source, options, plan, findings)
    _read(corpus, source, _examples(source, options, plan, findings), encoder, findings, "validation_file")


def _validation_options(source: Source, options: DataOptions, plan: Survey, findings: Findings) -> DataOptions:
    """Returns the options that read a validation file. Columns that were guessed for training are looked for anew."""
    if plan.options == options or not plan.task:
        return options
    with _blaming("validation_file"):
        return matched(source, plan.options, Task(name=plan.task, labels=plan.labels), findings)


def _warn_of_validation(validation: Corpus, training: Corpus, file: Where, findings: Findings) -> None:
    """Warns of the rows of a validation file that flatter the model, and of those that it cannot get right."""
    if shared := int(np.isin(validation.prompt_hashes, training.prompt_hashes).sum()):
        lost = f"{shared:,} of these {len(validation):,} examples are also in the training data, which flatters"
        findings.warn(file, f"{lost} the model. Remove them from one of the files.")
    warn_of_unknown_labels(validation, training, file, findings)


def _held_out(corpus: Corpus, options: DataOptions, task: TaskName | None) -> holdout.HeldOut:
    """Chooses the share for validation. It is counted in rows where each row gets a score, and else in tokens."""
    if task in ("label", "json"):
        return holdout.share_of_rows(corpus, corpus.label_ranks(), options.validation_fraction, options.max_held_out)
    return holdout.share_of_tokens(corpus, options.validation_fraction)


def _thinks(source: Source, plan: Survey, tokenizer: Tokenizer) -> bool:
    """Decides whether the tuned model thinks before it replies: as `data.thinking` says, or else as the file does."""
    asked, is_free = plan.options.thinking, plan.task not in ("label", "json")
    if asked and not is_free:
        message = f"The task {plan.task!r} answers at once, without thinking. Leave data.thinking out, or set task to"
        raise DataError(f"{message} 'reply'.", param="data.thinking")
    if asked and not has_switch(tokenizer.chat_template):
        message = "The chat template has no switch for thinking. Leave data.thinking out, or choose a model such as"
        raise DataError(f"{message} Qwen3.", param="data.thinking")
    if asked is not None or not is_free or not has_switch(tokenizer.chat_template):
        return bool(asked)
    conversations = (item for item in read_items(source, plan.options, Findings()) if isinstance(item, Conversation))
    return any(message.trained and message.has_reasoning for each in conversations for message in each.messages)


def with_template(tokenizer: Tokenizer, options: DataOptions, task: TaskName | None, thinks: bool | None) -> Tokenizer:
    """Returns the tokenizer with the chat template that the task and the options ask for.

    If `thinks` is None, that is left to the template.
    """
    if task == "label" and options.template == "chat":
        tokenizer = tokenizer.with_template(LABEL_TEMPLATE)
    if options.system is not None:
        tokenizer = tokenizer.with_template(template_with_system(tokenizer, options.system))
    return tokenizer if thinks is None else tokenizer.with_thinking(thinks)


def _read(
    corpus: Corpus, source: Source, items: Iterator[Item], encoder: Encoder, findings: Findings, param: str
) -> None:
    """Adds a file's examples to a corpus. An error that names no field of the job gets `param` as its field."""
    with _blaming(param):
        encoder.add_all(items, corpus)
    if not len(corpus):
        raise _nothing_left(source, findings, param)


def _prompts(openings: list[list[Message]], split: Split, tokenizer: Tokenizer) -> Iterator[tuple[str, list[int]]]:
    """Yields prompts to sample from, as text and tokens: conversations' openings, or else lines' first words."""
    for messages in filter(None, openings):
        if len(tokens := tokenizer.encode_prompt(messages)) <= _PROMPT_TOKENS:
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


def _nothing_left(source: Source, findings: Findings, param: str) -> DataError:
    causes = ""
    for place in [place for place in findings.skipped.places if place.file.startswith(source.name)][:3]:
        location = f"{place.file}, {place.location}" if place.location else place.file
        causes += f" {location} is skipped: {place.reason}."
    # A refusal has no preview to show the warnings in, and they hold the cures for rows that are skipped.
    warned = "".join(f" {text}" for text in [text for text in findings.warnings if text.startswith(source.name)][:3])
    message = f"{source.name} has nothing to train on.{causes} Add text, or check the columns.{warned}"
    return DataError(message, param=param, code="empty_data")


def _default_length(corpus: Corpus, longest_conversation: int) -> int:
    """Chooses a sequence length that fits the longest conversation, and a block of text if there is any text.

    Conversations are computed at their own lengths, so room for the longest costs the others nothing.
    """
    lengths, conversations = np.diff(corpus.bounds), np.array(corpus.is_conversation, bool)
    text = min(_TEXT_LENGTH, int(lengths[~conversations].sum()) - 1)
    longest = max(text, longest_conversation, 1)
    return min(math.ceil(longest / 16) * 16, _LONGEST_DEFAULT)
