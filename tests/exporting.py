"""Short ways to a download's files, without a service."""

from tiletune.engine.data.rows.prompting import as_trained
from tiletune.engine.export.archive import contents, write_folder
from tiletune.engine.export.card import ModelCard
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import Columns, Task, read_task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.config_folder import write_config_folder
from tiletune.engine.training.events import Checkpoint, Results

CHECKPOINT = Checkpoint(step=1, created_at=0, train_loss=1, valid_loss=None, resumable=False, size_bytes=0)
CARD = ModelCard(name="tuned", base_model="base", licence=None, checkpoint=CHECKPOINT, settings={}, results=Results())

# Values of `prompt_template` that name one column, and texts that have one's form, or nearly.
FORMS = ["Sort: {text}\nTeam?", "{text} é", 'Ré {{{{ "%s" \\ {text}', "a {text} b {text} a", "{text}"]
_TEXTS = ["rye", "", "Sort: rye\nTeam?", " Sort:rye Team? \n", "Sort: rye", "So Sort: rye Team?", "Sort:Team?", "rye é"]
_TEXTS += ['Ré {{ "%s" \\ rye', "a 1 b 1 a", "a 1 a", "a b", "aba", "a"]


def asked_in_a_form(form, tokenizer):
    """Yields conversations, each with the prompt that tiletune makes of it for a model with this `prompt_template`."""
    earlier = [Message("system", "Be kind."), Message("user", "Spelt?"), Message("assistant", "No.")]
    for messages in [*([Message("user", text)] for text in _TEXTS), [*earlier, Message("user", "rye")]]:
        asked = _as_objects(as_trained(Columns(prompt_template=form), messages))
        yield _as_objects(messages), tokenizer.chat.text(asked, add_generation_prompt=True)


def _as_objects(messages):
    return [{"role": message.role, "content": message.content} for message in messages]


def export(source, config_folder, kind, target, dtype="float32", task="reply", **columns):
    """Writes a download's files into a new folder. A base model's folder can stand in for a run's config folder."""
    target.mkdir()
    if not read_task(config_folder):
        base, config_folder = config_folder, target.with_name(f"{target.name}-config")
        write_config_folder(base, load_tokenizer(base), Task(name=task, columns=columns), config_folder)
    write_folder(contents(source, config_folder, read_task(config_folder), kind, CARD, dtype), target)
    return target
