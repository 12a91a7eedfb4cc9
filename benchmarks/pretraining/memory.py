"""Memory against a corpus's size: `python -m benchmarks.pretraining.memory [--megabytes 100 1000]`.

The corpus is the Wikipedia sample over and over. Mapped pages of the store, which the system can take
back at any time, are counted apart.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.workloads import DATA


def measure(folder: Path, megabytes: int) -> str:
    sample = b"".join(file.read_bytes() for file in sorted(DATA.glob("wikipedia_en/wiki_*")))
    with (corpus := folder / "wiki").open("wb") as stream:
        stream.writelines([sample] * round(megabytes * 1e6 / len(sample)))
    options = ["--out", folder / "model", "--recipe", "roberta", "--size", "tiny", "--steps", "100"]
    started, own, resident = time.perf_counter(), 0, 0
    process = psutil.Popen(
        [sys.executable, "-m", "nimbert", "pretrain", corpus, *options], stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            own, resident = max(own, memory.rss - memory.shared), max(resident, memory.rss)
        time.sleep(0.05)
    assert process.returncode == 0
    return (
        f"| {megabytes:,} | {own / 1e6:,.0f} | {resident / 1e6:,.0f} | {time.perf_counter() - started:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", nargs="+", type=int, default=[100, 1000])
    print("| Corpus, MB | Peak memory, MB | With mapped files | Seconds |\n|--:|--:|--:|--:|")
    for megabytes in parser.parse_args().megabytes:
        with TemporaryDirectory() as folder:
            print(measure(Path(folder), megabytes), flush=True)


if __name__ == "__main__":
    main()
