"""Calibrating int8 on some texts, checking it on others, and keeping in fp32 what fails."""

import math
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import replace
from functools import cache

import numpy as np

from nimbert.backends.cpu.graph import record
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.program import Program
from nimbert.backends.ops import Floats
from nimbert.models.config import ModelConfig
from nimbert.runtime.calibration import Calibration, Check
from nimbert.runtime.pipeline import Pipeline
from nimbert.tasks.task import Task
from nimbert.tasks.write import Writing
from nimbert.text.batch import READ, Batch, Encoded, groups

_TOKENS_AT_ONCE = 512  # every site's input is kept for these, which is 250 KB a token in BERT-base
_PROBE_TOKENS = 256


class Calibrator:
    def __init__(self, task: Task, config: ModelConfig, packer: Packer, threads: int) -> None:
        self._task, self._config, self._packer, self._threads = task, config, packer, threads
        self._graph = record(lambda ops: task.features(ops, config), packer.weights, config.max_tokens)
        self._exact = Pipeline(task, config, packer, {})

    def calibrate(self, sample: Encoded, held_out: Encoded, source: str) -> Calibration:
        conditioning = self._condition(sample.windows)
        sites = list(conditioning)
        every_site = self._pipeline(conditioning, sites)  # while it lives, its packed weights are shared
        exact = self._exact.features(held_out, self._threads)

        def check(pipeline: Pipeline, int8: Collection[str]) -> Check:
            rough = pipeline.features(held_out, self._threads)
            share = sum(map(self._graph.products, int8)) / sum(map(self._graph.products, sites))
            if isinstance(self._task, Writing):
                errors = _loss_errors(exact, rough)
                return Check(
                    len(held_out),
                    share,
                    perplexity_change=math.expm1(
                        min(1, max(abs(float(errors.mean())), _divergence(exact, rough)))
                    ),
                )
            changed = self._task.changed_answers(self._exact.head(exact), self._exact.head(rough))
            return Check(len(held_out), share, _mean_cosine(exact, rough), changed)

        whole = check(every_site, sites)
        if whole.passed:
            return Calibration(source, conditioning, [], {"auto": whole, "int8": whole})

        sites = self._most_harmful_first(conditioning, sample)

        @cache
        def check_without(count: int) -> Check:
            return check(self._pipeline(conditioning, sites[count:]), sites[count:])

        # Usually a few sites do most of the harm, so look among the first ones first.
        enough = 1
        while enough < len(sites) and not check_without(enough).passed:
            enough = min(2 * enough, len(sites))
        kept = bisect_left(
            range(enough), True, enough // 2 + 1, key=lambda count: check_without(count).passed
        )
        return Calibration(source, conditioning, sites[:kept], {"auto": check_without(kept), "int8": whole})

    def _pipeline(self, conditioning: dict[str, Conditioning], int8: Collection[str]) -> Pipeline:
        return Pipeline(self._task, self._config, self._packer, {site: conditioning[site] for site in int8})

    def _condition(self, windows: Batch) -> dict[str, Conditioning]:
        sites = self._graph.sites
        watched = replace(
            self._graph, outputs={site: linears[0].sources[0] for site, linears in sites.items()}
        )
        program = Program(watched, self._packer, {})
        counts = dict.fromkeys(sites, 0)
        moments = {site: np.zeros((2, node.width)) for site, node in watched.outputs.items()}
        for group in groups(windows.sizes, _TOKENS_AT_ONCE):
            for site, x in program.run(windows.take(group), self._threads).items():
                counts[site] += len(x)
                moments[site] += np.einsum("ti->i", x), np.einsum("ti,ti->i", x, x)
        conditioning = {}
        for site, linears in sites.items():
            mean, square = moments[site] / counts[site]
            weights = [self._packer.weights[f"{linear.name}.weight"] for linear in linears]
            conditioning[site] = Conditioning.balancing(
                mean, np.sqrt(np.maximum(square - mean**2, 0)), weights
            )
        return conditioning

    def _most_harmful_first(self, conditioning: dict[str, Conditioning], sample: Encoded) -> list[str]:
        """By the error that each site causes alone, for each multiplication that it speeds up."""
        short = np.flatnonzero(sample.token_counts <= np.median(sample.token_counts))
        probe = sample.take(short[: 1 + np.searchsorted(sample.token_counts[short].cumsum(), _PROBE_TOKENS)])
        exact = self._exact.features(probe, self._threads)

        def harm(site: str) -> float:
            rough = self._pipeline(conditioning, [site]).features(probe, self._threads)
            error = (
                _divergence(exact, rough)
                if isinstance(self._task, Writing)
                else 1 - _mean_cosine(exact, rough)
            )
            return error / self._graph.products(site)

        return sorted(conditioning, key=harm, reverse=True)


def _loss_errors(exact: Batch, rough: Batch) -> Floats:
    return (rough.arrays["features"] - exact.arrays["features"])[exact.arrays[READ], 0]  # type: ignore[no-any-return]


def _divergence(exact: Batch, rough: Batch) -> float:
    """What rounding adds to the loss, to second order. Unlike the mean error, it cannot cancel out."""
    return float(np.square(_loss_errors(exact, rough)).mean()) / 2


def _mean_cosine(exact: Batch, rough: Batch) -> float:
    def dot(a: Floats, b: Floats) -> Floats:
        return np.einsum("ti,ti->t", a, b, dtype=np.float64)  # type: ignore[no-any-return]

    a, b = exact.arrays["features"], rough.arrays["features"]
    return float(np.mean(dot(a, b) / np.sqrt(dot(a, a) * dot(b, b) + 1e-60)))
