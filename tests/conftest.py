import logging
import os

import pytest
from hypothesis import settings
from twins import build_twin
from writers import WRITERS, build_writer

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    os.environ["NIMBERT_CACHE"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")


@pytest.fixture(autouse=True)
def messages(caplog):
    caplog.set_level(logging.INFO, "nimbert")


@pytest.fixture(scope="session")
def twin(tmp_path_factory):
    """The folder of a tiny random model that transformers wrote. Copy it before changing it."""
    built = {}

    def folder(family="bert", **changes):
        key = repr((family, changes))
        if key not in built:
            build = build_writer if family in WRITERS else build_twin
            built[key] = build(tmp_path_factory.mktemp(family), family, **changes)
        return built[key]

    return folder
