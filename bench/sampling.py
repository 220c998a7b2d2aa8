"""Prepares softly and its peers for a sampling workload, and checks the very draws that will be timed."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import softly
from bench.contest import Contender, Unsupported, one_line
from bench.sampling_peers import PEERS, Sampler, sorts
from bench.sampling_reference import Filter, Reference
from bench.sampling_suite import SAMPLERS, logits_of
from bench.workload import Measurement, Workload

# A float32 exponential of a rounded quotient errs by about a millionth where the probability lies.
_SLACK = 4e-6
# NumPy's running sum is one chain of float32 additions.
_PEER_SLACK = 2e-3
# A draw's time depends on where it lands, so even one row takes turns at this many uniform numbers.
_LEAST_DRAWS = 32


def softly_sampler(x: NDArray[Any], filters: Sequence[Filter]) -> Sampler:
    settings: dict[str, Any] = filters[0]._asdict()
    if len(filters) > 1:
        columns = zip(Filter._fields, zip(*filters, strict=True), strict=True)
        settings = {name: np.resize(column, len(x)) for name, column in columns}
    return lambda uniforms: softly.sample(x, uniform=uniforms, **settings)


def admit(
    work: Workload, x: NDArray[Any], peers: Collection[str], measurement: Measurement
) -> dict[str, Contender]:
    """As `contest.admit`. It turns `x` into the workload's logits. NumPy is always among the peers."""
    x[...] = logits_of(work, x)
    filters = SAMPLERS[work.sampler]
    rounds = np.random.default_rng(1).random((-(-_LEAST_DRAWS // len(x)), len(x)), np.float32)

    def error_of(sampler: Sampler, is_peer: bool) -> float:
        tokens = np.reshape([np.asarray(sampler(uniforms)) for uniforms in rounds], rounds.shape)
        errors = []
        for row, settings, drawn, uniforms in zip(x, itertools.cycle(filters), tokens.T, rounds.T):
            reference = Reference(row, settings, _PEER_SLACK if is_peer else _SLACK)
            in_rank_order = is_peer and sorts(settings)
            errors += [reference.error(*draw, in_rank_order) for draw in zip(drawn, uniforms, strict=True)]
        return max(errors)

    samplers = {"softly": softly_sampler(x, filters)}
    if (error := error_of(samplers["softly"], is_peer=False)) > 1:
        measurement.failure = f"wrong result: a draw's error is {error:.3g} times the bound"
        return {}
    measurement.error = error
    for name in [name for name in PEERS if name == "numpy" or name in peers]:
        try:
            sampler = PEERS[name](x, filters, work.threads)
            if error_of(sampler, is_peer=True) > 1:
                raise Unsupported("its result is wrong")
            samplers[name] = sampler
        except Exception as problem:
            measurement.left_out[name] = one_line(problem)
    return {name: _taking_turns(sampler, rounds) for name, sampler in samplers.items()}


def _taking_turns(sampler: Sampler, rounds: NDArray[np.float32]) -> Contender:
    uniforms = itertools.cycle(rounds)
    return lambda _x, _out: sampler(next(uniforms))
