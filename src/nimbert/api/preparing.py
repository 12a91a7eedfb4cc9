"""A model with all that it would otherwise work out at its first start."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import safetensors.numpy

from nimbert import atomic
from nimbert.api.loading import load
from nimbert.checkpoints import folders, pieces
from nimbert.checkpoints.checkpoint import GENERATION_FILE, SETTINGS_FILE
from nimbert.checkpoints.folders import Name
from nimbert.checkpoints.prompts import role_prompts
from nimbert.checkpoints.tensors import WeightFiles
from nimbert.checkpoints.writing import write_settings
from nimbert.errors import NimbertError
from nimbert.runtime.model import Model

log = logging.getLogger("nimbert")
CACHE_FOLDER = "cache"
_COPIED = (
    *(*folders.CONFIGS, GENERATION_FILE, *pieces.FILES, "LICENSE*", "NOTICE*"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *(
        "vocab.txt",
        "merges.txt",
        "modules.json",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
    ),
)
_WARM_UP = "import sys, nimbert; nimbert.load(sys.argv[1], device='cpu').warm_up()"


def prepare(model: Name | Model, out: Name, *, threads: int | None = None, overwrite: bool = False) -> Path:
    """Save in `out` the model, its int8 calibration, and a cache of packed weights and compiled kernels."""
    out = Path(out).expanduser()
    atomic.check_destination(out, overwrite=overwrite, folder=True)
    own = folders.read_json(out / SETTINGS_FILE).get("prepared", ())
    if foreign := sorted({path.name for path in out.glob("*")}.difference(own)):
        raise NimbertError(f"{out} holds {foreign[0]}, which prepare did not save: choose another name")
    loaded = load(
        model.checkpoint.address if isinstance(model, Model) else model, threads=threads, device="cpu"
    )
    checkpoint, engine, task = loaded.checkpoint, loaded.runner.engine, loaded.runner.task(loaded.task)
    if checkpoint.config.needs_torch:
        raise NimbertError("prepare is for the models that the engine runs, so not for XLNet or ELMo")
    settings = dict(checkpoint.settings)
    if any((prompts := role_prompts(checkpoint)).values()):  # they may follow from a name that the copy lacks
        settings["prompts"] = prompts
    if engine.precision != "fp32":
        settings["calibration"] = engine.to_save(task, engine.calibration(task))

    with atomic.draft_folder(out) as draft:
        _copy(loaded, draft)
        names = {path.name for path in draft.iterdir()} | {SETTINGS_FILE, CACHE_FOLDER}
        write_settings(draft, settings | {"prepared": sorted(names)})
        # This process would not save the kernels that it has already compiled.
        warming = subprocess.run(
            [sys.executable, "-P", "-c", _WARM_UP, draft],
            env=os.environ | {"NIMBERT_CACHE": str(draft / CACHE_FOLDER)},
            capture_output=True,
            text=True,
        )
        if warming.returncode:
            raise NimbertError(
                f"the copy of {checkpoint.name} does not run: {warming.stderr.strip().rpartition('\n')[2]}"
            )
        for path in (draft, *draft.rglob("*")):  # the container's user is another
            path.chmod(0o755 if path.is_dir() else 0o644)
        atomic.publish(draft, out)
    log.info("Saved %s. Serve it with: NIMBERT_CACHE=%s nimbert serve %s", out, out / CACHE_FOLDER, out)
    return out


def _copy(model: Model, draft: Path) -> None:
    """Only the licence and the files that loading reads, so not the report, which quotes dev texts."""
    root = folders.locate(model.checkpoint.address)
    encoder = folders.encoder_folder(root)
    modules = [
        root / str(module.get("path", "")) for module in folders.read_json(root / "modules.json", list)
    ]
    present = [path for folder in {root, *modules} for path in folder.glob("*") if path.is_file()]
    if not all(folder.resolve().is_relative_to(root.resolve()) for folder in modules):
        raise NimbertError(f"{model.checkpoint.name} has a module outside its folder")
    weights = {folder: folders.weight_files(folder) for folder in {encoder, *modules}}
    pickled = {folder for folder, files in weights.items() if files and files[0].suffix == ".bin"}
    for path in present:
        is_weights = path in weights.get(path.parent, ()) or path.name == folders.WEIGHTS[1]
        if (is_weights and path.parent not in pickled) or any(map(path.match, _COPIED)):
            (copy := draft / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    for folder in pickled:  # which only torch could read
        tensors = WeightFiles(dict.fromkeys(weights[folder], "")).tensors
        safetensors.numpy.save_file(
            tensors, draft / folder.relative_to(root) / folders.WEIGHTS[0], {"format": "pt"}
        )
