"""Fine-tunes whisper-tiny through the mixin, and works out its first loss by transformers alone."""

import json
import sys
from pathlib import Path

import soundfile
import torch
import transformers

import seqfeed

MODEL = "openai/whisper-tiny"
folder = Path(sys.argv[1])
records = [json.loads(line) for line in (folder / "clips.jsonl").read_text().splitlines()]
processor = transformers.WhisperProcessor.from_pretrained(MODEL, language="en", task="transcribe")
model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)


class Trainer(seqfeed.hf.TrainerMixin, transformers.Seq2SeqTrainer):
    pass


def own_inputs(ids):
    """Collate as Hugging Face's guide to fine-tuning Whisper does."""
    clips = [soundfile.read(folder / records[n]["audio"], dtype="float32")[0] for n in ids]
    inputs = processor.feature_extractor(
        clips, sampling_rate=16000, return_attention_mask=True, return_tensors="pt"
    )
    texts = processor.tokenizer(
        [records[n]["text"] for n in ids], padding=True, return_tensors="pt"
    )
    labels = texts.input_ids.masked_fill(texts.attention_mask == 0, -100)
    return dict(inputs, labels=labels[:, 1:])


def loader(name="train"):
    return seqfeed.local(folder / f"{name}.toml", in_process=True)


with loader() as batches:
    step = [batch for batch, _ in zip(batches, range(batches.per_step), strict=False)]
with torch.no_grad():
    found = {"own_loss": model(**own_inputs([n for each in step for n in each.ids])).loss.item()}

options = {"report_to": "none", "use_cpu": True, "save_strategy": "no", "logging_steps": 1}
args = transformers.Seq2SeqTrainingArguments(
    folder, max_steps=5, predict_with_generate=True, generation_max_length=8, **options
)
with loader() as train, loader("valid") as valid:
    trainer = Trainer(model, args, train_dataset=train)
    ours, theirs = trainer.model_inputs(step[0]), own_inputs(step[0].ids)
    found["masks"] = [each["attention_mask"].sum(1).tolist() for each in (ours, theirs)]
    found["labels"] = [[row[row >= 0].tolist() for row in e["labels"]] for e in (ours, theirs)]
    trainer.train()
    found["losses"] = [each["loss"] for each in trainer.state.log_history if "loss" in each]
    found["predictions"] = len(trainer.predict(valid).predictions)

sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1}
classifier = transformers.WhisperForAudioClassification(transformers.WhisperConfig(**sizes))
with loader("classes") as train:
    trainer = Trainer(classifier, args, train_dataset=train)
    found["classifier"] = sorted(trainer.model_inputs(next(iter(train))))
    trainer.train()
print(json.dumps(found))
