"""Retrieval beside sentence-transformers: `python -m benchmarks.search.cranfield [--models NAME...]`."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sentence_transformers import SentenceTransformer

import nimbert
from benchmarks.search.sets import MODELS, cranfield
from nimbert.checkpoints.prompts import role_prompts
from nimbert.retrieval.store import Store
from nimbert.tasks.embed import unit_length

SAME_TARGET, NDCG_TARGET, FP32_SAMPLE = 0.97, -0.005, 20


def _ndcg(rankings: list[list[int]], relevant: list[set[int]]) -> float:
    worth = 1 / np.log2(np.arange(2, 12))
    return float(
        np.mean(
            [
                worth @ [one in good for one in ranking] / worth[: len(good)].sum()
                for ranking, good in zip(rankings, relevant, strict=True)
            ]
        )
    )


def _top_ten(queries: np.ndarray, documents: np.ndarray) -> list[list[int]]:
    return np.argsort(-unit_length(queries) @ unit_length(documents).T, kind="stable")[:, :10].tolist()


def _truncated(index: nimbert.Index, documents: list[str]) -> np.ndarray:
    """The index has the vectors of those that fit a window."""
    held, vectors = Store(index.folder), np.zeros((len(documents), index.model.dimensions), np.float32)
    vectors[held.passages["row"]] = held.vectors
    others = np.flatnonzero(np.bincount(held.passages["row"], minlength=len(documents)) != 1)
    vectors[others] = index.model.embed([documents[i] for i in others], prompt="document", long="truncate")
    return vectors


def report(name: str, folder: Path) -> None:
    documents, queries, relevant = cranfield()
    index = nimbert.index(MODELS[name], {"text": documents}, folder / name)
    prompts, peer = role_prompts(index.model.checkpoint), SentenceTransformer(MODELS[name], device="cpu")
    their_documents = peer.encode(documents, prompt=prompts["document"], batch_size=8)
    theirs = _top_ten(peer.encode(queries, prompt=prompts["query"]), their_documents)

    sample = np.argsort(list(map(len, documents)))[:: -len(documents) // FP32_SAMPLE]
    exact = nimbert.load(MODELS[name], precision="fp32").embed(
        [documents[i] for i in sample], prompt="document", long="truncate"
    )
    error = np.abs(exact - their_documents[sample]).max() / np.abs(exact).max()
    ours = _top_ten(index.model.embed(queries, prompt="query"), _truncated(index, documents))
    same = np.mean([len({*a} & {*b}) / 10 for a, b in zip(ours, theirs, strict=True)])
    searched = [[hit.index for hit in hits] for hits in index.search(queries)]
    own, other = _ndcg(searched, relevant), _ndcg(theirs, relevant)
    unseen = _ndcg(searched[1::2], relevant[1::2]) - _ndcg(theirs[1::2], relevant[1::2])
    print(f"\n## {name}, in {index.model.info().precision}\n\n- fp32 differs by {error:.0e}")
    print(f"- nDCG@10 differs by {unseen:+.4f} on the even queries, on which nothing was chosen")
    print(f"- {same:.1%} of the top ten are the same; the target is {SAME_TARGET:.0%}")
    print(
        f"- nDCG@10 {own:.4f} against {other:.4f}: {own - other:+.4f}; the target is {NDCG_TARGET}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    with TemporaryDirectory() as folder:
        for name in parser.parse_args().models:
            report(name, Path(folder))


if __name__ == "__main__":
    main()
