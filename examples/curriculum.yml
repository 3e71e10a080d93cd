# A configuration of OpusTrainer, which curriculum.toml translates.
datasets:
  clean: clean.tsv
  medium: medium.tsv
  dirty: dirty.tsv

stages: [start, mid, end]
start: [clean 0.8, medium 0.2, until clean 2]
mid: [clean 0.6, medium 0.3, dirty 0.1, until medium 1]
end: [clean 0.4, medium 0.3, dirty 0.3, until dirty 5]

modifiers:
  - Noise: 0.01
  - RemoveEndPunct: 0.2
  - UpperCase: 0.05
  - TitleCase: 0.05
  - Typos: 0.05
  - Tags: 0.02
    augment: 0.2
    replace: 0.2
    spm_vocab_src: vocab.spm
    spm_vocab_trg: vocab.spm

seed: 1111
num_fields: 3
