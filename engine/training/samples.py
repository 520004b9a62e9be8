"""What the model writes for a run's prompts."""

from collections.abc import Callable, Sequence

from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.errors import StoppedError
from tiletune.engine.generation.cache import Cache, CachedModel
from tiletune.engine.generation.decode import FinishReason, generate, or_start
from tiletune.engine.generation.labels import LabelTree, label_probabilities
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.events import Notice, Sampled
from tiletune.engine.training.stepper import Stepper

# Before the first step, a user is waiting for it.
FIRST_TOKENS, LATER_TOKENS = 24, 80

_Written = tuple[str, FinishReason | None]


def sample_steps(total_steps: int) -> set[int]:
    return {0, total_steps // 2, total_steps}


def sample(
    stepper: Stepper,
    tokenizer: Tokenizer,
    dataset: Dataset,
    prompts: Sequence[str],
    step: int,
    should_stop: Callable[[], object],
) -> list[Sampled | Notice] | None:
    """Writes a sample for each prompt, or returns None if the run was stopped meanwhile.

    Replies are greedy. Text is sampled, since greedy text goes in circles, with one seed for every step.
    """
    chat = dataset.summary.kind != "text"
    events: list[Sampled | Notice] = []
    try:
        encoded = {
            prompt: dataset.prompts.get(prompt)
            or (tokenizer.encode_prompt([Message("user", prompt)]) if chat else tokenizer.encode_opening(prompt))
            for prompt in prompts
        }
        fitting = [prompt for prompt in encoded if len(encoded[prompt]) < stepper.model.context_length]
        if len(fitting) < len(encoded):
            message = "A sample prompt is longer than the model's context, and is left out."
            events.append(Notice(level="warn", message=message))
        model = CachedModel(stepper.model, stepper.backend)
        caches = model.read([or_start(tokenizer, encoded[prompt]) for prompt in fitting], should_stop)
        if dataset.task.name == "label":
            found = label_probabilities(model, LabelTree(tokenizer, dataset.task.labels), caches, should_stop)
            written: list[_Written] = [(next(iter(labels)), "stop") for labels in found]
        else:
            sampling = Sampling(
                max_tokens=LATER_TOKENS if step else FIRST_TOKENS,
                temperature=0 if chat else 0.8,
                seed=0,
                json_schema=dataset.task.json_schema,
            )
            written = _write(model, tokenizer, caches, sampling, should_stop)
    except StoppedError:
        return None
    except Exception as error:  # a sample is never worth a run
        return [*events, Notice(level="warn", message=f"The samples of step {step} failed: {error}")]
    for prompt, (text, finish_reason) in zip(fitting, written, strict=True):
        events.append(Sampled(step=step, prompt=prompt, text=text, finish_reason=finish_reason))
    return events


def _write(
    model: CachedModel,
    tokenizer: Tokenizer,
    caches: Sequence[Cache],
    sampling: Sampling,
    should_stop: Callable[[], object],
) -> list[_Written]:
    written: list[_Written] = [("", None)] * len(caches)
    for piece in generate(model, tokenizer, caches, sampling):
        if should_stop():
            raise StoppedError
        written[piece.prompt] = written[piece.prompt][0] + piece.text, piece.finish_reason
    return written
