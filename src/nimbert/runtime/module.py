"""A model as a `torch.nn.Module`, for heads, losses and loops of one's own."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import torch
from torch import Tensor

from nimbert import atomic
from nimbert.backends import dropout
from nimbert.checkpoints.checkpoint import Checkpoint, read_checkpoint
from nimbert.checkpoints.writing import write_settings
from nimbert.errors import NimbertError
from nimbert.models.bodies import body_shapes
from nimbert.runtime.inputs import slabs
from nimbert.runtime.network import Network
from nimbert.tasks.catalogue import write_model
from nimbert.tasks.classify import Classify
from nimbert.tasks.embed import Embed
from nimbert.text.tokenizer import Text, with_prompt
from nimbert.text.windows import Long, describe_long

log = logging.getLogger("nimbert")


class Module(torch.nn.Module):
    """Made by `Model.to_torch`. Its parameters have names like "blocks.0.attention.query.weight"."""

    def __init__(self, checkpoint: Checkpoint, task: Classify | Embed, limit: int, long: Long) -> None:
        super().__init__()
        self._source, self._task, self._limit, self._long = _Shared(checkpoint), task, limit, long
        self.width = checkpoint.config.width
        shapes = body_shapes(checkpoint.config) | task.head_shapes(checkpoint.config)
        for name, weight in checkpoint.weights(shapes).items():
            *path, leaf = name.split(".")
            owner: torch.nn.Module = self
            for part in path:
                if not hasattr(owner, part):
                    owner.add_module(part, torch.nn.Module())
                owner = owner.get_submodule(part)
            owner.register_parameter(leaf, torch.nn.Parameter(torch.tensor(weight)))
        self._names = list(shapes)
        self.eval()

    def forward(self, texts: Iterable[Text]) -> Tensor | list[Tensor]:
        """A row for each text or pair or, with "tokens" pooling, a (tokens, width) tensor for each."""
        checkpoint = self._source.checkpoint
        batch = [
            text for slab in slabs([texts] if isinstance(texts, str) else texts, pairs=None) for text in slab
        ]
        if not batch:
            raise NimbertError("a batch needs at least one text")
        prompt = self._task.prompt if isinstance(self._task, Embed) else ""
        if by_token := isinstance(self._task, Embed) and self._task.pooling == "tokens":
            batch, prompt = [with_prompt(prompt, text) for text in batch], ""  # not again in later windows
        encoded = checkpoint.tokenizer.encode(batch, self._limit, self._long, prompt=prompt)
        if encoded.long:
            log.warning(describe_long(encoded.long, self._limit, self._long))
        if self.training:
            encoded = replace(
                encoded, windows=dropout.with_keys(encoded.windows, int(torch.randint(1 << 62, ())))
            )
        network = Network(self._task, checkpoint.config, self._weights())
        outputs = network.head(network.features(encoded.windows), encoded)
        if by_token:
            return [outputs[rows] for rows in checkpoint.tokenizer.rows_of_each(batch, encoded, self._limit)]
        return outputs

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new hub folder, which nimbert and transformers load."""
        base, task, path = self._source.checkpoint, self._task, Path(folder).expanduser()
        atomic.check_destination(path, overwrite=False, folder=True)
        weights = {name: weight.detach().float().cpu().numpy() for name, weight in self._weights().items()}
        with atomic.draft_folder(path) as draft:
            write_model(draft, base, task, weights)
            remembered = ("pairs", "columns") if isinstance(task, Classify) else ()
            kept = {name: base.settings[name] for name in remembered if name in base.settings}
            write_settings(draft, {"task": task.name, "long": self._long, **kept})
            atomic.publish(draft, path)

    def _weights(self) -> dict[str, Tensor]:
        return {name: attrgetter(name)(self) for name in self._names}


class _Shared:
    """Copies and pickles of a module hold its parameters, but only name the files that they came from."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    def __deepcopy__(self, _: object) -> _Shared:
        return self

    def __getstate__(self) -> str:
        return self.checkpoint.address

    def __setstate__(self, address: str) -> None:
        self.checkpoint = read_checkpoint(address)
