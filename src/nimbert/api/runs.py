"""What fine-tuning and pretraining both do around their loops: check, hold a run, and publish."""

import logging
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from nimbert import atomic
from nimbert.api import destination
from nimbert.backends.cpu.threads import available, thread_count
from nimbert.checkpoints.folders import Name
from nimbert.errors import check_choice, require, whole_number
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device, choose_device
from nimbert.training.hardware import Hardware
from nimbert.training.launch import Launch

if TYPE_CHECKING:
    from nimbert.training.run import Run

log = logging.getLogger("nimbert")


class Job:
    """Making one refuses, before any long work, what could not be run or saved."""

    def __init__(
        self,
        out: Name,
        precision: Precision,
        device: Device,
        threads: int | None,
        save_every: int,
        overwrite: bool,
    ) -> None:
        check_choice("precision", precision, get_args(Precision))
        self.folder, self._overwrite, self.launch = Path(out).expanduser(), overwrite, Launch.current()
        self._save_every = whole_number("save_every", save_every, least=0)
        self.threads = (
            max(1, available() // self.launch.on_this_machine) if threads is None else thread_count(threads)
        )
        destination.check_folder(self.folder, overwrite)
        for module in ("torch", "tensorboardX", "jinja2"):
            require(module, extra="train", purpose="training")
        self.device = choose_device(device, precision)

    def within(self, folder: Path) -> Job:
        """A part of this job, with a folder and a run of its own."""
        part = copy(self)
        part.folder = folder
        return part

    def run(self, hardware: Hardware, contents: Mapping[str, str], settings: Mapping[str, object]) -> Run:
        from nimbert.training.processes import Processes
        from nimbert.training.run import Run

        settings = {**settings, "precision": hardware.precision}
        return Run(
            self.folder,
            Processes(self.launch, hardware.device),
            contents=contents,
            settings={f"--{name.replace('_', '-')}": value for name, value in settings.items()},
            machine=hardware.describe(self.launch.processes),
            save_every=self._save_every,
        )

    def publish(self, run: Run, fill: Callable[[Path], None]) -> Path:
        """The leading process fills a folder. All get the name that it then has."""
        number = 1
        if self.launch.leads:
            with run.writing(), atomic.draft_folder(run.folder / self.folder.resolve().name) as draft:
                run.copy_events(draft)
                fill(draft)
                number = destination.free_number(self.folder, self._overwrite)
                atomic.publish(draft, destination.numbered(self.folder, number))
        return destination.numbered(self.folder, run.processes.leaders(number))
