"""A local Ray cluster gives one process's results."""

import numpy as np
import pytest
from twins import reviews

import nimbert


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_worker_niceness", "0")  # or other tests starve its workers
        import ray

        yield ray.init(
            "local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20
        ).address_info["address"]
        ray.shutdown()


def test_rows_vectors_and_refusals(twin, cluster, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    files = [folder / name for name in ("a.csv", "b.jsonl", "c.parquet")]
    for seed, file in enumerate(files):
        nimbert.data.write_rows(reviews([5000, 2, 30][seed], seed), file)
    options = {"text": "review", "precision": "int8"}
    alone = [row | {"file": file.name} for file in files for row in nimbert.predict(twin(), file, **options)]
    assert nimbert.predict(twin(), folder, ray=cluster, **options) == alone

    options["dimensions"] = 9
    vectors = nimbert.embed(twin(), folder, ray=cluster, out=tmp_path / "v.npy", **options)
    assert np.array_equal(vectors, np.concatenate([nimbert.embed(twin(), file, **options) for file in files]))

    with pytest.raises(nimbert.NimbertError, match=r"b\.jsonl.*absent"):
        nimbert.predict(twin(), files[1], ray=cluster, text="absent", out=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
