"""Prepares softly and its peers for a sampling workload, and checks the very draws that will be timed."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import softly
from bench.families.sampling.peers import PEERS, Sampler, sorts
from bench.families.sampling.reference import Filter, Reference
from bench.families.sampling.suites import SAMPLERS, logits_of
from bench.harness.contest import Contender, Unsupported, one_line
from bench.harness.workload import Measurement, Workload

# A float32 exponential of a rounded quotient errs by about a millionth where the probability lies.
_SLACK = 4e-6
# NumPy's running sum is one chain of float32 additions.
_PEER_SLACK = 2e-3
# A draw's time depends on where it lands, so even one row takes turns at this many uniform numbers.
_LEAST_DRAWS = 32
_MOST_CHECKED_ROWS = 32

# Gives a copy of a host array where the workload runs.
Place = Callable[[NDArray[Any]], Any]


def softly_sampler(x: Any, filters: Sequence[Filter], place: Place) -> Sampler:
    settings: dict[str, Any] = filters[0]._asdict()
    if len(filters) > 1:
        columns = zip(Filter._fields, zip(*filters, strict=True), strict=True)
        settings = {name: place(np.resize(column, len(x))) for name, column in columns}
    return lambda uniforms: softly.sample(x, uniform=uniforms, **settings)


def admit(
    work: Workload,
    x: NDArray[Any],
    peers: Collection[str],
    measurement: Measurement,
    place: Place = np.asarray,
    copies: int = 1,
) -> dict[str, Contender]:
    """As `contest.admit`. It turns `x` into the workload's logits, and calls take turns at `copies`.

    On the CPU, NumPy is always among the peers.
    """
    x[...] = logits_of(work, x)
    filters = SAMPLERS[work.sampler]
    rounds = np.random.default_rng(1).random((-(-_LEAST_DRAWS // len(x)), len(x)), np.float32)
    placed_logits, placed_rounds = [place(x) for _ in range(copies)], [place(uniforms) for uniforms in rounds]

    def error_of(sampler: Sampler, is_peer: bool) -> float:
        drawn = [sampler(uniforms) for uniforms in placed_rounds]
        tokens = np.reshape(
            [each if isinstance(each, list) else each.tolist() for each in drawn], rounds.shape
        )
        errors = []
        for row, settings, own, uniforms in zip(
            x[:_MOST_CHECKED_ROWS], itertools.cycle(filters), tokens.T.tolist(), rounds.T.tolist()
        ):
            reference = Reference(row, settings, _PEER_SLACK if is_peer else _SLACK)
            in_rank_order = is_peer and sorts(settings)
            errors += [
                reference.error(token, u, in_rank_order) for token, u in zip(own, uniforms, strict=True)
            ]
        return max(errors)

    samplers = {"softly": [softly_sampler(logits, filters, place) for logits in placed_logits]}
    if not measurement.accept(error_of(samplers["softly"][0], is_peer=False)):
        return {}
    for name in [name for name in PEERS if name in peers or (name, work.device) == ("numpy", "cpu")]:
        try:
            theirs = [PEERS[name](logits, filters, work.threads) for logits in placed_logits]
            if error_of(theirs[0], is_peer=True) > 1:
                raise Unsupported("its result is wrong")
            samplers[name] = theirs
        except Exception as problem:
            measurement.left_out[name] = one_line(problem)
    return {name: _taking_turns(each, placed_rounds) for name, each in samplers.items()}


def _taking_turns(samplers: Sequence[Sampler], rounds: Sequence[Any]) -> Contender:
    sampler, uniforms = itertools.cycle(samplers), itertools.cycle(rounds)
    return lambda _x, _out: next(sampler)(next(uniforms))
