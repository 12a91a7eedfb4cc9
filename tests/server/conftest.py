import shutil

import pytest
from serving import running


@pytest.fixture(scope="session")
def folders(twin, tmp_path_factory):
    shelf = tmp_path_factory.mktemp("served")
    twins = {
        "vectors": twin(head=None),
        "labels": twin(),
        "ranker": twin(id2label={0: "LABEL_0"}),
        "entities": twin(head="TokenClassification", id2label=dict(enumerate(["O", "B-PER", "B-LOC"]))),
        "answers": twin(head="QuestionAnswering", id2label={0: "start", 1: "end"}),
        "writer": twin("gpt2"),
    }
    return {name: shutil.copytree(folder, shelf / name) for name, folder in twins.items()}


@pytest.fixture(scope="session")
def address(folders):
    with running(*folders.values(), "--precision", "fp32") as (found, _):
        yield found
