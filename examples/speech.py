"""A CTC model under Lightning, on utterances that are joined on the fly.

python examples/speech.py [JOB]
"""

import argparse

import lightning
import torch
from torch import Tensor, nn
from toy_data import toy_job

import seqfeed
from seqfeed.torch import TorchBatch

BINS, WIDTH, STRIDE = 40, 128, 3
BLANK = 256  # The byte tokenizer's pad, which no text holds.


class Recogniser(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(BINS, WIDTH, 5, STRIDE, padding=2),
            nn.GELU(),
            nn.Conv1d(WIDTH, WIDTH, 9, padding=4),
            nn.GELU(),
            nn.Conv1d(WIDTH, BLANK + 1, 1),
        )

    def training_step(self, batch: TorchBatch) -> Tensor:
        features, frames = batch["audio"], batch.lengths["audio"]
        means = features.sum(1, keepdim=True) / frames[:, None, None]
        features = (features - means) * batch.mask("audio")[..., None] / 4
        scores = self.layers(features.transpose(1, 2)).permute(2, 0, 1).log_softmax(-1)
        lengths = (frames + STRIDE - 1) // STRIDE, batch.lengths["text"]
        summed = nn.functional.ctc_loss(
            scores, batch["text"], *lengths, blank=BLANK, reduction="sum", zero_infinity=True
        )
        loss = summed * batch.loss_scale("text")
        if batch.step % 20 == 0:
            self.print(f"step {batch.step} loss {loss:.3f}")
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 3e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="with the fields audio and text")
    parser.add_argument("--steps", type=int, default=201)
    parser.add_argument("--out", help="a folder for checkpoints; the last one is resumed")
    args = parser.parse_args()

    torch.manual_seed(0)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(args.out, save_last=True)
    trainer = lightning.Trainer(
        max_steps=args.steps,
        callbacks=[saver] if args.out else [],
        enable_checkpointing=bool(args.out),
        enable_progress_bar=False,
        logger=False,
    )
    data = seqfeed.lightning.DataModule(args.job or toy_job("speech"))
    trainer.fit(Recogniser(), data, ckpt_path="last" if args.out else None)


if __name__ == "__main__":
    main()
