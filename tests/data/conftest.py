import io
import logging

import pytest


@pytest.fixture
def save(tmp_path):
    """Write text or bytes, exactly as given, to a file of the given name."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def pipe(monkeypatch):
    """Put text on standard input, and return the path that stands for it."""

    def pipe(content):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
        return "-"

    return pipe


@pytest.fixture
def said(caplog, monkeypatch):
    """What the package logged, however the command line has set up its logger."""
    logger = logging.getLogger("nimbert")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, "nimbert")
    return caplog
