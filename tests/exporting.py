"""Short ways to a download's files, without a service."""

from tiletune.engine.export.archive import contents
from tiletune.engine.export.card import ModelCard
from tiletune.engine.text.task import Task, read_task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.config_folder import write_config_folder
from tiletune.engine.training.events import Checkpoint, Results

CHECKPOINT = Checkpoint(step=1, created_at=0, train_loss=1, valid_loss=None, resumable=False, size_bytes=0)
CARD = ModelCard(name="tuned", base_model="base", licence=None, checkpoint=CHECKPOINT, settings={}, results=Results())


def export(source, config_folder, kind, target, dtype="float32", task="reply"):
    """Writes a download's files into a new folder. A base model's folder can stand in for a run's config folder."""
    target.mkdir()
    if not read_task(config_folder):
        base, config_folder = config_folder, target.with_name(f"{target.name}-config")
        write_config_folder(base, load_tokenizer(base), Task(name=task), config_folder)
    for name, content in contents(source, config_folder, kind, CARD.model_copy(update={"task": task}), dtype).items():
        with (target / name).open("wb") as file:
            file.writelines(content)
    return target
