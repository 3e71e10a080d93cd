"""Trains a small CTC model under Lightning. With --out, it resumes.

python examples/speech.py [JOB]
"""

import sys
from functools import partial
from pathlib import Path

import lightning
import torch
from command_line import make_parser, open_loader, run
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor, nn

import seqfeed
from seqfeed.torch import TorchBatch

BINS, WIDTH, STRIDE = 40, 128, 3
STEPS_BETWEEN_SAVES = 10


class Recogniser(lightning.LightningModule):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.blank = vocabulary  # CTC needs one class more than the tokenizer has.
        self.layers = nn.Sequential(
            nn.Conv1d(BINS, WIDTH, 5, STRIDE, padding=2),
            nn.GELU(),
            nn.Conv1d(WIDTH, WIDTH, 9, padding=4),
            nn.GELU(),
            nn.Conv1d(WIDTH, vocabulary + 1, 1),
        )

    def on_train_start(self) -> None:
        if self.global_step:
            self.print(f"resuming after step {self.global_step}", flush=True)

    def summed_loss(self, batch: TorchBatch) -> Tensor:
        field = "feats" if "feats" in batch else "audio"  # Kaldi's stored features are feats.
        if batch[field].ndim != 3:
            sys.exit("This model takes features. Add the transform fbank to the job.")
        if (largest := batch.host["text"].max()) >= self.blank:
            sys.exit(f"The data has the id {largest}. Give your tokenizer's size as --vocabulary.")
        features = nn.functional.adaptive_avg_pool1d(batch[field], BINS)
        frames = batch.lengths[field]
        means = features.sum(1, keepdim=True) / frames.clamp(min=1)[:, None, None]
        features = (features - means) * batch.mask(field)[..., None] / 4
        scores = self.layers(features.transpose(1, 2)).permute(2, 0, 1).log_softmax(-1)
        lengths = (frames + STRIDE - 1) // STRIDE, batch.lengths["text"]
        return nn.functional.ctc_loss(
            scores, batch["text"], *lengths, blank=self.blank, reduction="sum", zero_infinity=True
        )

    def training_step(self, batch: TorchBatch) -> Tensor:
        loss, step = self.summed_loss(batch) * batch.loss_scale("text"), batch.step + 1
        if step == 1 or step % STEPS_BETWEEN_SAVES == 0 or step == self.trainer.max_steps:
            self.print(f"step {step} loss {loss:.3f}", flush=True)
        return loss

    def validation_step(self, batch: TorchBatch) -> None:
        count = int((batch.labels("text") != -100).sum())  # It is 0 in a filler.
        self.log("loss", self.summed_loss(batch) / max(count, 1), batch_size=count, sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 3e-3)


def main() -> None:
    parser = make_parser(__doc__, "the fields audio and text", steps=200)
    parser.add_argument("--vocabulary", type=int, default=259, help="the tokenizer's size")
    parser.add_argument("--out", type=Path, help="a folder to save to, and to resume from")
    parser.add_argument("--val", metavar="JOB", help="a job whose loss is printed at the end")
    args = parser.parse_args()

    torch.manual_seed(0)
    saver = ModelCheckpoint(
        args.out, "last", every_n_train_steps=STEPS_BETWEEN_SAVES, enable_version_counter=False
    )
    trainer = lightning.Trainer(
        max_steps=args.steps,
        callbacks=[saver] if args.out else [],
        enable_checkpointing=bool(args.out),
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
        limit_val_batches=0,  # It validates only at the end.
    )
    last = args.out and args.out / "last.ckpt"
    model, train = Recogniser(args.vocabulary), partial(open_loader, args, "speech")
    data = seqfeed.lightning.DataModule(train, allow_changes=args.allow_changes)
    trainer.fit(model, data, ckpt_path=last if last and last.exists() else None)
    if last:
        trainer.save_checkpoint(last)
    if args.val:
        trainer.limit_val_batches = 1.0
        held_out = seqfeed.lightning.DataModule(val=args.val)
        (result,) = trainer.validate(model, held_out, verbose=False)
        trainer.print(f"validation loss {result['loss']:.3f}")


if __name__ == "__main__":
    run(main)
