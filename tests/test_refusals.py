"""Bad input gets one line and a failing exit from the real command, in capped memory, and nothing is left."""

import gzip
import os
import resource
import shutil
import subprocess
import sys

import pytest
from twins import edit_json

GOOD = "text,label\n" + "".join(f"my cat {i},neg\nthe film {i},pos\n" for i in range(10))
FILES = {
    "empty.csv": lambda: b"",
    "one-class.csv": lambda: GOOD.replace("pos", "neg").encode(),
    "unlabelled.csv": lambda: f"{GOOD}my dog,\n".encode(),
    "unseen.csv": lambda: f"{GOOD}my dog,other\n".encode(),
    "line.txt": lambda: b"a" * 100_000_000,
    "bomb.csv.gz": lambda: gzip.compress(b"a,b\n" * 1_000_000) * 2500,
    "nested.json": lambda: b"[" * 5_000_000,
    "good.csv": GOOD.encode,
}
CONFIGS = {
    "mismatched": {"hidden_size": 81},
    "unsupported": {"model_type": "mamba"},
    "deep": {"num_hidden_layers": 10**12},
    "wide": {"hidden_size": 3 * 10**12, "vocab_size": 10**12, "max_position_embeddings": 10**12},
}
CASES = {
    "finetune empty.csv --model model --out new": "empty.csv has no rows",
    "finetune one-class.csv --model model --out new": "one-class.csv",
    "finetune unlabelled.csv --model model --out new": "row 22: the label is missing",
    "finetune good.csv --model model --out model": "already exists",
    "finetune good.csv --model model --out good.csv/new": "cannot write",
    "evaluate model unseen.csv": "row 22",
    "predict model line.txt --out new.csv": "16,777,216",
    "predict model bomb.csv.gz --out new.csv": "bomb.csv.gz",
    "predict model nested.json --out new.csv": "nested",
    "predict truncated good.csv": "cut short",
    "predict mismatched good.csv": "has shape",
    "predict unsupported good.csv": "of type mamba",
    "predict deep good.csv": "impossible",
    "predict wide good.csv": "has shape",
    "predict someone/misspelt good.csv": "could not be fetched",
}
_MOST_BYTES = 1 << 30


@pytest.mark.parametrize("command", CASES)
def test_it_is_refused(twin, tmp_path, command):
    for word in command.split():
        if word in FILES:
            (tmp_path / word).write_bytes(FILES[word]())
        elif word in ("model", "truncated", *CONFIGS):
            shutil.copytree(twin(), tmp_path / word, dirs_exist_ok=True)
            edit_json(tmp_path / word / "config.json", **CONFIGS.get(word, {}))
    if "truncated" in command:
        os.truncate(tmp_path / "truncated/model.safetensors", 100_000)
    before = set(tmp_path.rglob("*"))
    result = subprocess.run(
        [sys.executable, "-m", "nimbert", *command.split()],
        cwd=tmp_path,
        env=os.environ | {"HF_HUB_OFFLINE": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    last = result.stderr.splitlines()[-1]
    assert (result.returncode, last[:6], "Traceback" in result.stderr) == (1, "error:", False)
    assert CASES[command] in last
    assert set(tmp_path.rglob("*")) == before
