"""The `nimbert` command: parse, call, print."""

import atexit
import gc
import io
import os
import sys

from nimbert.cli.commands import app
from nimbert.errors import NimbertError


def main() -> None:
    atexit.register(gc.freeze)  # collecting what the system is about to free is a tenth of a short command
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except NimbertError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.strerror or error}"
            + (f": {os.fsdecode(error.filename)}" if error.filename else "")
        )
