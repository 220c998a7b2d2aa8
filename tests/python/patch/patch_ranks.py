"""Checks that a patched model trains as the stock one does under DDP and FSDP2."""

import itertools

import torch
import torch.distributed as dist
from small_models import assert_same_step, batch_for, build, step
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, init_device_mesh

import softly.transformers
from ranks import run_on_every_rank


def sharded(model, has_own_group=False):
    """FSDP frees a group's parameters after its forward pass, and the loss comes after the head's."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model.model.layers, *[model.lm_head] * has_own_group, model):
        fully_shard(module, mesh=mesh)
    return model


WRAPPERS = [
    (torch.nn.parallel.DistributedDataParallel, True),
    (sharded, True),
    (lambda model: sharded(model, has_own_group=True), False),
]


def train(wrap, is_tied, before, after):
    """Each rank has its own batch. It gives the last output, and each step's loss and gradients."""
    model = build("Gemma2ForCausalLM", num_hidden_layers=1, tie_word_embeddings=is_tied)
    batch = {name: ids.roll(dist.get_rank(), 1) for name, ids in batch_for(model).items()}
    model = after(wrap(before(model)))
    optimizer, steps = torch.optim.SGD(model.parameters(), 0.01), []
    for _ in range(2):
        output, arrays = step(model, batch)
        steps.append([each.full_tensor() if isinstance(each, DTensor) else each.clone() for each in arrays])
        optimizer.step()
    return output, steps


def check():
    def unchanged(model):
        return model

    for (wrap, is_tied), keep_logits in itertools.product(WRAPPERS, (False, True)):

        def patch(model, keep_logits=keep_logits):
            return softly.transformers.patch(model, keep_logits=keep_logits)

        wanted = train(wrap, is_tied, unchanged, unchanged)[1]
        for order in ((patch, unchanged), (unchanged, patch)):
            output, steps = train(wrap, is_tied, *order)
            assert (output.logits is not None) == keep_logits
            for pair in zip(steps, wanted, strict=True):
                assert_same_step(*pair)


if __name__ == "__main__":
    run_on_every_rank(check)
