"""What the model writes for a run's prompts."""

from collections.abc import Callable, Sequence

from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import StoppedError
from tiletune.engine.generation.decode import FinishReason, or_start
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.chat import Message, offering
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.events import Notice, Sampled
from tiletune.engine.training.stepper import Stepper

# Before the first step, a user is waiting for it.
FIRST_TOKENS, LATER_TOKENS = 24, 80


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
        asked = {prompt: offering(dataset.task.usual_tools, [Message("user", prompt)]) for prompt in prompts}
        encoded = {
            prompt: dataset.prompts.get(prompt)
            or (tokenizer.encode_prompt(messages) if chat else tokenizer.encode_opening(prompt))
            for prompt, messages in asked.items()
        }
        fitting = [prompt for prompt in encoded if len(encoded[prompt]) < stepper.model.body.context_length]
        if len(fitting) < len(encoded):
            message = "A sample prompt is longer than the model's context, and is left out."
            events.append(Notice(level="warn", message=message))
        sampling = {"max_tokens": LATER_TOKENS if step else FIRST_TOKENS, "temperature": 0 if chat else 0.8, "seed": 0}
        predictor = type_of(dataset.task).predictor(dataset.task, stepper.model, stepper.backend, tokenizer, **sampling)
        written = predictor.predict(
            [Question(or_start(tokenizer, encoded[prompt]), text=prompt) for prompt in fitting], should_stop
        )
    except StoppedError:
        return None
    except Exception as error:  # a sample is never worth a run
        return [*events, Notice(level="warn", message=f"The samples of step {step} failed: {error}")]
    for prompt, each in zip(fitting, written, strict=True):
        ending: FinishReason = "stop" if each.stopped else "length"
        events.append(Sampled(step=step, prompt=prompt, text=each.predicted, finish_reason=ending))
    return events
