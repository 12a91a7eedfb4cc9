"""A real server in a process of its own."""

import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def running(*arguments, **options):
    """Its address, and its process."""
    command = [sys.executable, "-m", "nimbert", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            said = []
            while not (found := re.search(r"http://\S+", line := process.stderr.readline())):
                assert line, said
                said.append(line)
            yield found[0], process
        finally:
            process.kill()
