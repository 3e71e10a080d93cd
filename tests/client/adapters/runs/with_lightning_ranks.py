"""Lightning's Trainer, where the rank of the default process group is not the one to read as."""

from functools import partial

import lightning
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from ranks import ADDRESS, EPOCHS, FOLDER, in_large_batches, launch
from torch.distributed import get_rank, get_world_size
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from with_lightning import Module

import seqfeed
import seqfeed.lightning


class TensorParallel(Module):
    def configure_model(self):
        plan = {"output": ColwiseParallel(output_layouts=Replicate())}
        parallelize_module(self.model, self.device_mesh["tensor_parallel"], plan)
        fully_shard(self.model, mesh=self.device_mesh["data_parallel"])


def fit(run, data, strategy, kind=Module):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=1 if strategy == "auto" else get_world_size(),
        strategy=strategy,
        plugins=[LightningEnvironment()],
        max_epochs=EPOCHS,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module = kind(run, die=False)
    try:
        trainer.fit(module, data)
    except seqfeed.JobError as error:
        return run.report(error=str(error))
    whole = [p.full_tensor() if isinstance(p, DTensor) else p for p in module.parameters()]
    return run.report(weights=[value for each in whole for value in each.flatten().tolist()])


def tensor_parallel(run, opener=None, global_ranks=False):
    given = {"rank": get_rank(), "world_size": get_world_size()} if global_ranks else {}
    data = seqfeed.lightning.DataModule(
        opener or partial(seqfeed.connect, ADDRESS, "train", **given)
    )
    fit(run, data, ModelParallelStrategy(get_world_size() // 2, 2), TensorParallel)


def opened_early(run):
    """Until Lightning has started its ranks, each process takes itself for the only one."""
    options = iter([{"rank": 0, "world_size": 1}, {}])
    data = seqfeed.lightning.DataModule(lambda: seqfeed.connect(ADDRESS, "train", **next(options)))
    data.loader().estimate_steps()
    fit(run, data, DDPStrategy())


def each_alone(run):
    fit(run, seqfeed.lightning.DataModule(partial(seqfeed.connect, ADDRESS, "train")), "auto")


launch("reference", 1, in_large_batches)
launch("tensor-parallel", 4, tensor_parallel)
launch("from-a-file", 2, tensor_parallel, FOLDER / "train.toml")
launch("global-ranks", 2, tensor_parallel, global_ranks=True)
launch("opened-early", 2, opened_early)
launch("each-alone", 2, each_alone)
