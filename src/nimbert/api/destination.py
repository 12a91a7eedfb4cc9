"""Whether a model's folder is free, and where the model goes if it is not."""

import logging
from itertools import count
from pathlib import Path

from nimbert import atomic
from nimbert.checkpoints.checkpoint import SAVED_FILES, SETTINGS_FILE
from nimbert.checkpoints.folders import read_json
from nimbert.errors import NimbertError

log = logging.getLogger("nimbert")


def check_folder(folder: Path, overwrite: bool) -> None:
    """Saving replaces the whole folder, so it must hold nothing but a model that we saved."""
    atomic.check_destination(folder, overwrite=overwrite, folder=True)
    present = {path.name for path in folder.iterdir()} - {".DS_Store"} if folder.exists() else set()
    ours = "task" in read_json(folder / SETTINGS_FILE)  # a threshold alone can be saved with anyone's model
    if foreign := sorted(present - set(SAVED_FILES) if ours else present):
        raise NimbertError(
            f"{folder} holds {foreign[0]}, which nimbert did not save: move it, or choose another name"
        )


def numbered(folder: Path, number: int) -> Path:
    return folder if number == 1 else Path(f"{folder.resolve()}-{number}")


def free_number(folder: Path, overwrite: bool) -> int:
    """Something may have taken the name during training. Neither it nor the new model may be lost."""
    try:
        check_folder(folder, overwrite)
    except NimbertError as error:
        number = next(number for number in count(2) if not numbered(folder, number).exists())
        log.warning("Saving to %s instead, because %s", numbered(folder, number), error)
        return number
    return 1
