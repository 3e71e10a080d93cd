"""Plain DistributedDataParallel, with torch.distributed.checkpoint."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import ADDRESS, EPOCHS, FOLDER, PLAN, Bigram, in_large_batches, launch, sgd
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import seqfeed


def train(run, resume=None, die=False):
    model = torch.nn.parallel.DistributedDataParallel(Bigram())
    optimizer, step = sgd(model), 0

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"weights": weights, "moments": moments, "data": loader, "step": step}

    with seqfeed.torch.DeviceLoader(seqfeed.connect(ADDRESS, "train")) as loader:
        if resume:
            dcp.load(saved := state(), checkpoint_id=FOLDER / "killed" / resume)
            parts = {"model_state_dict": saved["weights"], "optim_state_dict": saved["moments"]}
            set_state_dict(model, optimizer, **parts)
            step = saved["step"]
        for _ in range(loader.epoch, EPOCHS):
            for batch in loader:
                run.saw(batch, step)
                with seqfeed.torch.accumulate(model, batch):
                    loss = model(batch["input_ids"], batch.labels("input_ids"))
                    (loss * batch.loss_scale("input_ids")).backward()
                if die and step == PLAN["kill"]:
                    run.die()
                if batch.ends_step:
                    optimizer.step()
                    optimizer.zero_grad()
                    step += 1
                    if die and step in PLAN["saves"].values():
                        dcp.save(state(), checkpoint_id=run.folder / str(step))
    run.report(model)


def reduce_each_step(run):
    results = {}
    for stream in ("skewed", "two"):
        with seqfeed.local(FOLDER / f"{stream}.toml", workers=1) as loader:
            ids, totals = [], []
            for _ in range(EPOCHS):
                for batch in loader:
                    real = batch.ids[batch.ids >= 0].tolist()
                    dist.all_reduce(count := torch.tensor(len(real)))
                    ids += real
                    totals.append([count.item(), batch.step_examples])
            results[stream] = {"ids": ids, "totals": totals, "address": loader._feed._address}
    run.report(**results)


def with_twins(run):
    """Ranks 0 and 1 hold the halves of one model, and ranks 2 and 3 of the other."""
    groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    os.environ.update(RANK="7", WORLD_SIZE="9")  # The group comes first.
    with seqfeed.connect(ADDRESS, "train", group=groups[dist.get_rank() % 2]) as loader:
        run.report(batches=[batch.ids.tolist() for batch in loader])


launch("reference", 1, in_large_batches)
for size in (1, 2, 4):
    launch(f"unbroken-{size}", size, train)
launch("killed", 2, train, die=True, killed=True)
for size in (1, 2, 4):
    launch(f"middle-{size}", size, train, str(PLAN["saves"]["middle"]))
launch("last-2", 2, train, str(PLAN["saves"]["last"]))
launch("three", 3, reduce_each_step)
launch("twins", 4, with_twins)
