"""Prepares softly and its peers for a divergence from two models' hidden states, and checks each."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import softly
from bench.families.divergences.suites import Divergence
from bench.families.divergences.task import composed
from bench.families.linear.suites import Distilling
from bench.families.linear.task import CHECKED_ROWS, bare_products, error_of, random_head
from bench.harness.arrays import as_tensor
from bench.harness.contest import Contender, Slot, Task
from bench.harness.peers import compile_afresh, pytorch_for

# From the teacher's hidden states and head, and then the student's, to the mean divergence.
Function = Callable[[Any, Any, Any, Any], Any]


def prepare(work: Distilling, slots: Sequence[Slot]) -> Task:
    """A contender gives the value, and then the student's two gradients."""
    pytorch_for(work).manual_seed(1)
    hidden = as_tensor(slots[0][0]).detach().requires_grad_()
    student = hidden, random_head(hidden, work.classes).requires_grad_()
    wide = hidden.new_empty(len(hidden), work.teacher_width).normal_(0, 3)
    teacher = wide, random_head(wide, work.classes)

    def contender_of(function: Function) -> Contender:
        def step(_x: Any, _out: Any) -> tuple[Any, ...]:
            value = function(*teacher, *student)
            return value.detach(), *torch.autograd.grad(value, student)

        return step

    peers = {
        "pytorch": lambda: contender_of(_two_steps(work, torch.float32)),
        "compiled": lambda: contender_of(compile_afresh(work, _two_steps(work, torch.float32))),
        "liger": lambda: contender_of(_liger(work)),
    }
    exact = functools.cache(lambda: _in_float64(work, teacher, student))
    return Task(
        contender_of(getattr(softly, work.operation)),
        peers,
        lambda contender, is_peer: error_of(work, contender(None, None), exact(), is_peer),
        yardsticks={"products": _four_products(teacher, hidden.detach())} if hidden.is_cuda else {},
    )


def _two_steps(work: Distilling, dtype: Any) -> Function:
    shape = work.shape[0], work.classes
    mean = composed(Divergence(work.device, work.dtype, shape, -1, work.operation[len("linear_") :]), dtype)
    return lambda p_hidden, p_head, q_hidden, q_head: mean(p_hidden @ p_head.T, q_hidden @ q_head.T)


def _liger(work: Distilling) -> Function:
    """Its JS with a beta of 0 is KL."""
    from liger_kernel.transformers import LigerFusedLinearJSD

    loss = LigerFusedLinearJSD(jsd_beta=0.5 if work.operation == "linear_js_divergence" else 0.0)
    return lambda p_hidden, p_head, q_hidden, q_head: loss(q_hidden, q_head, p_hidden, p_head, None)


def _four_products(teacher: tuple[Any, Any], hidden: Any) -> Contender:
    three = bare_products(hidden, len(teacher[1]))
    return lambda x, out: (teacher[0] @ teacher[1].T, three(x, out))


def _in_float64(work: Distilling, teacher: Sequence[Any], student: Sequence[Any]) -> list[Any]:
    fixed = [each.double() for each in teacher]
    hidden, head = (each.detach().double().requires_grad_() for each in student)
    total = hidden.new_zeros(())
    for of_teacher, own in zip(fixed[0].split(CHECKED_ROWS), hidden.split(CHECKED_ROWS), strict=True):
        share = _two_steps(work, torch.float64)(of_teacher, fixed[1], own, head)
        share.backward()
        total += share.detach()
    return [each.float() for each in (total, hidden.grad, head.grad)]
