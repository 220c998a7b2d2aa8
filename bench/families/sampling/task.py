"""Prepares softly and its peers for a sampling workload, and checks the very draws that will be timed."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import softly
from bench.families.sampling import extras, peers
from bench.families.sampling.reference import Filter, Reference
from bench.families.sampling.suites import SAMPLERS, Sampling, logits_of
from bench.harness.arrays import as_tensor
from bench.harness.contest import Contender, Slot, Task
from bench.harness.peers import compile_afresh

# A float32 exponential of a rounded quotient errs by about a millionth where the probability lies.
_SLACK = 4e-6
# NumPy's running sum is one chain of float32 additions.
_PEER_SLACK = 2e-3
# A draw's time depends on where it lands, so even one row takes turns at this many uniform numbers.
_LEAST_DRAWS = 32
_MOST_CHECKED_ROWS = 32


def prepare(work: Sampling, slots: Sequence[Slot]) -> Task:
    """Calls take turns at a copy of the workload's logits for each slot, and at rounds of uniform numbers."""
    x, out = slots[0]
    is_numpy = isinstance(x, np.ndarray)
    logits, filters = x if is_numpy else x.float().cpu().numpy(), SAMPLERS[work.sampler]
    logits[...] = logits_of(work, logits)
    rounds = np.random.default_rng(1).random((-(-_LEAST_DRAWS // len(x)), len(x)), np.float32)

    def place(array: Any) -> Any:
        return array if is_numpy else as_tensor(array).to(x.device)

    placed_logits = [logits if is_numpy else place(logits).to(x.dtype) for _ in slots]
    placed_rounds = [place(uniforms) for uniforms in rounds]
    extra = {name: place(array) for name, array in extras.arrays_for(work).items()}
    if work.extra or not is_numpy:
        logits = extras.adjusted(as_tensor(placed_logits[0]), extra).cpu().numpy()

    def contender_of(make: Callable[[Any, Sequence[Filter]], peers.Sampler]) -> Contender:
        samplers = itertools.cycle([make(copy, filters) for copy in placed_logits])
        uniforms = itertools.cycle(placed_rounds)
        return lambda _x, _out: next(samplers)(next(uniforms))

    def error(contender: Contender, is_peer: bool) -> float:
        drawn = [contender(x, out) for _ in rounds]
        drawn = [each[0] if isinstance(each, tuple) else each for each in drawn]
        tokens = np.reshape(
            [each if isinstance(each, list) else each.tolist() for each in drawn], rounds.shape
        )
        errors = []
        for row, settings, own, uniforms in zip(
            logits[:_MOST_CHECKED_ROWS], itertools.cycle(filters), tokens.T.tolist(), rounds.T.tolist()
        ):
            reference = Reference(row, settings, _PEER_SLACK if is_peer else _SLACK)
            by_rank = is_peer and peers.sorts(settings)
            errors += [reference.error(token, u, by_rank) for token, u in zip(own, uniforms, strict=True)]
        return max(errors)

    def in_pytorch(draw: Callable[[Any, Any], Any]) -> Contender:
        return contender_of(lambda copy, _filters: partial(draw, as_tensor(copy)))

    theirs: dict[str, Callable[[], Contender]] = (
        {"numpy": partial(contender_of, peers.numpy)} if is_numpy and not work.extra else {}
    )
    theirs["pytorch"] = lambda: in_pytorch(extras.around(work, extra, peers.pytorch(work, filters)))
    theirs["compiled"] = lambda: in_pytorch(
        compile_afresh(work, extras.around(work, extra, peers.pytorch(work, filters)))
    )
    return Task(
        contender_of(partial(softly_sampler, place, **extras.keywords(work, extra))),
        theirs,
        error,
        chosen_by={"numpy": None},
    )


def softly_sampler(
    place: Callable[[Any], Any], x: Any, filters: Sequence[Filter], **more: Any
) -> peers.Sampler:
    """`place` puts a host array where the workload runs."""
    settings: dict[str, Any] = filters[0]._asdict()
    if len(filters) > 1:
        columns = zip(Filter._fields, zip(*filters, strict=True), strict=True)
        settings = {name: place(np.resize(column, len(x))) for name, column in columns}
    draw = softly.sample_details if "top_n" in more else softly.sample
    return lambda uniforms: draw(x, uniform=uniforms, **settings, **more)
