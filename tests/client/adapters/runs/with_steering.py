"""Callbacks that steer, phases that end, and ranks that drift, under both trainers."""

from functools import partial

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from ranks import ADDRESS, FOLDER, PLAN, launch, sgd
from torch.distributed import get_rank, get_world_size
from transformers import Trainer, TrainerCallback, TrainingArguments
from with_hf import gpt2
from with_lightning import Manual, Module

import seqfeed
import seqfeed.hf
import seqfeed.lightning

STEERING = PLAN["steering"]


def steer(loader, steps_done, drifts):
    if weights := STEERING["calls"].get(str(steps_done)):
        loader.set_weights(weights | {"b": 5} if drifts and get_rank() else weights)


def under_lightning(run, stream="phases", resume=False, drifts=False, kind=Module):
    class Steers(lightning.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            if batch.ends_step:
                steer(trainer.datamodule.loader(), batch.step + 1, drifts)

    saver = ModelCheckpoint(run.folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=get_world_size(),
        strategy=DDPStrategy(cluster_environment=LightningEnvironment()),
        logger=False,
        callbacks=[Steers(), saver],
        enable_progress_bar=False,
        enable_model_summary=False,
        max_epochs=-1,
    )
    data = seqfeed.lightning.DataModule(partial(seqfeed.connect, ADDRESS, stream))
    saved = FOLDER / "lightning" / f"step={STEERING['save']}.ckpt" if resume else None
    trainer.fit(module := kind(run, die=False), data, ckpt_path=saved)
    run.report(module)


def under_hf(run, stream="phases", resume=False, drifts=False):
    class Logged(seqfeed.hf.TrainerMixin, Trainer):
        def training_step(self, model, inputs, count):
            run.saw(inputs.batch, self.state.global_step)
            return super().training_step(model, inputs, count)

    class Steers(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            steer(loader, state.global_step, drifts)

    options = {"lr_scheduler_type": "constant", "report_to": "none", "disable_tqdm": True}
    args = TrainingArguments(
        str(run.folder), use_cpu=True, ddp_backend="gloo", max_steps=999, save_steps=1, **options
    )
    model = gpt2()
    with seqfeed.connect(ADDRESS, stream) as loader:
        optimizers = (sgd(model), None)
        trainer = Logged(model, args, None, loader, optimizers=optimizers, callbacks=[Steers()])
        trainer.train(str(FOLDER / "hf" / f"checkpoint-{STEERING['save']}") if resume else None)
    run.report(model)


def failing(run, train, **options):
    try:
        train(run, **options)
    except seqfeed.Error as error:
        run.report(error=str(error))


for name, train in (("lightning", under_lightning), ("hf", under_hf)):
    launch(name, 2, train)
    launch(f"{name}-resumed", 1, train, resume=True)
    launch(f"{name}-drifts", 2, failing, train, drifts=True)
    launch(f"{name}-per-step", 1, failing, train, stream="phases-per-step")
launch("manual", 2, under_lightning, "phases-per-step", kind=Manual)
