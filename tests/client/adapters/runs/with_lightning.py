"""Lightning's Trainer."""

from functools import partial

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from ranks import ADDRESS, EPOCHS, FOLDER, PLAN, Bigram, in_large_batches, launch, sgd
from torch.distributed import get_world_size

import seqfeed
import seqfeed.lightning


class Module(lightning.LightningModule):
    def __init__(self, run, die):
        super().__init__()
        self.model, self.run, self.die = Bigram(), run, die

    def configure_optimizers(self):
        _ = self.trainer.estimated_stepping_batches  # This starts the iterator early.
        return sgd(self.model)

    def training_step(self, batch):
        self.run.saw(batch, self.global_step)
        if self.die and self.global_step == PLAN["kill"]:
            self.run.die()
        loss = self.model(batch["input_ids"], batch.labels("input_ids"))
        return loss * batch.loss_scale("input_ids")

    def on_train_batch_end(self, outputs, batch, index):
        if self.die and self.global_step == PLAN["saves"]["middle"] and not batch.ends_step:
            self.trainer.save_checkpoint(self.run.folder / "inside.ckpt")

    def validation_step(self, batch):
        labels = batch.labels("input_ids")
        count = int((labels != -100).sum())
        mean = self.model(batch["input_ids"], labels) / max(count, 1)
        self.log("loss", mean, batch_size=count, sync_dist=True)

    def predict_step(self, batch):
        return batch, batch.lengths["input_ids"].tolist()


class Manual(Module):
    automatic_optimization = False

    def training_step(self, batch):
        self.manual_backward(super().training_step(batch))
        if batch.ends_step:
            self.optimizers().step()
            self.optimizers().zero_grad()


class RestoresLate(DDPStrategy):
    """As FSDP and DeepSpeed do."""

    restore_checkpoint_after_setup = True


def train(run, resume=None, die=False, strategy=DDPStrategy, kind=Module, **options):
    savers = [
        ModelCheckpoint(run.folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(run.folder, "{epoch}", save_top_k=-1),
    ]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=get_world_size(),
        strategy=strategy(cluster_environment=LightningEnvironment()),
        logger=False,
        callbacks=savers if die else [],
        enable_checkpointing=die,
        enable_progress_bar=False,
        enable_model_summary=False,
        **{"max_epochs": EPOCHS} | options,
    )
    training, held_out = (partial(seqfeed.connect, ADDRESS, s) for s in ("train", "validation"))
    data = seqfeed.lightning.DataModule(training, held_out, predict=held_out)
    module = kind(run, die)
    trainer.fit(module, data, ckpt_path=resume and FOLDER / "killed" / f"{resume}.ckpt")
    loss = trainer.callback_metrics["loss"].item()
    run.report(module, loss=loss, lengths=seqfeed.in_order(trainer.predict(module, data)))


def refused(run):
    try:
        train(run, accumulate_grad_batches=3)
    except seqfeed.JobError as error:
        run.report(error=str(error))


if __name__ == "__main__":
    middle, last = (f"step={PLAN['saves'][name]}" for name in ("middle", "last"))
    launch("reference", 1, in_large_batches)
    for size in (1, 2, 4):
        launch(f"unbroken-{size}", size, train)
    launch("killed", 2, train, die=True, killed=True)
    for size in (1, 2, 4):
        launch(f"middle-{size}", size, train, middle)
    launch("last-2", 2, train, last)
    launch("between-2", 2, train, "epoch=0")
    launch("between-by-steps", 1, train, "epoch=0", max_steps=len(PLAN["steps"]))
    launch("inside", 2, train, "inside")
    launch("late", 1, train, middle, strategy=RestoresLate)
    launch("manual", 2, train, kind=Manual)
    launch(
        "short-epochs", 1, train, limit_train_batches=8, max_epochs=-1, max_steps=len(PLAN["steps"])
    )
    launch("refused", 1, refused)
