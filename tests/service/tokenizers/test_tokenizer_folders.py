"""The files beside a `tokenizer.json` mean what they mean to transformers."""

import json
import random

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

import seqfeed
from seqfeed_service.tokenizers import forget_tokenizers, load_tokenizer
from support.containers import files_job, saved
from support.jobs import reference, rows

WORDS = ["!", "?", "good", "day", "<end>", "<fill>"]
CONFIG, MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
THINK = {"6": {"content": "<think>", "special": True}}
# The files, a text, and what transformers 5.27 makes of them: its ids, eos and pad.
CASES = [
    ({CONFIG: {}, MAP: {"eos_token": "<end>", "pad_token": "<fill>"}}, "good", [2], 4, 5),
    ({CONFIG: {"eos_token": "!"}, MAP: {"eos_token": {"content": "<end>"}}}, "good", [2], 4, None),
    (
        {CONFIG: {"eos_token": "<end>", "added_tokens_decoder": THINK}, MAP: {"eos_token": "!"}},
        *("good<think>day", [2, 6, 3], 4, None),
    ),
    ({MAP: {"eos_token": "<b>"}, ADDED: {"<b>": 9, "<a>": 8}}, "<a><b>day", [6, 7, 3], 7, None),
    (
        {CONFIG: {"additional_special_tokens": ["<x>"], "pad_token": "<p>", "eos_token": "<end>"}},
        *("<x>good<end>day", [7, 2, 4, 3], 4, 6),
    ),
]


def write_folder(folder, files, change=lambda model: None):
    model = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "?"))
    model.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    change(model)
    model.save(str(folder / "tokenizer.json"))
    for name, table in files.items():
        saved(folder, name, json.dumps(table))


def loaded(folder):
    forget_tokenizers()
    return load_tokenizer(str(folder / "tokenizer.json"))


def job_of(folder, text):
    fields = {"text": {"tokenizer": "tokenizer.json"}}
    return files_job(folder, saved(folder, "a.txt", text), fields, {"batch": {"max_rows": 1}})


@pytest.mark.parametrize(("files", "text", "ids", "eos", "pad"), CASES)
def test_tokens_and_special_tokens(tmp_path, files, text, ids, eos, pad):
    write_folder(tmp_path, files)
    with reference(job_of(tmp_path, text)) as loader:
        assert rows(loader, "text") == [[*ids, eos]]
    assert loaded(tmp_path).specials.get("pad") == pad


@pytest.mark.parametrize(("token", "pad"), [("<fill>", 5), ("[PAD]", None)])
def test_a_saved_padding_names_the_pad_if_the_vocabulary_has_it(tmp_path, token, pad):
    write_folder(tmp_path, {}, lambda model: model.enable_padding(pad_token=token))
    assert loaded(tmp_path).specials.get("pad") == pad


@pytest.mark.filterwarnings("ignore:.*unknown to its tokenizer")
def test_the_cache_sees_every_change_and_a_state_sees_new_tokens(tmp_path):
    def run(config, state=None):
        write_folder(tmp_path, {CONFIG: {"eos_token": "<end>"} | config})
        with reference(job_of(tmp_path, "good!day\ngood")) as loader:
            if state:
                loader.load_state_dict(state)
            return next(iter(loader))["text"][0].tolist(), loader.state_dict()

    ids, state = run({})
    assert ids == [1, 4]
    assert run({"sep_token": "!"})[0] == [2, 0, 3, 4]
    assert run({"sep_token": "!", "split_special_tokens": True})[0] == [1, 4]
    assert run({"sep_token": "<fill>"}, state)[0] == [2, 4]
    with pytest.raises(seqfeed.StateError):
        run({"added_tokens_decoder": THINK}, state)


@pytest.mark.parametrize(
    ("name", "content"),
    [(MAP, "{"), (ADDED, "[]"), (CONFIG, '{"added_tokens_decoder": {"6": 7}}')],
)
def test_a_broken_file_is_named(tmp_path, name, content):
    write_folder(tmp_path, {})
    saved(tmp_path, name, content)
    with pytest.raises(seqfeed.JobError, match=f"cannot be used as a tokenizer: {name}"):
        loaded(tmp_path)


def random_folder(folder, rng):
    tokens = ["<end>", "<fill>", "!", "<a>", "<B>", "<c>", "<d>", "<e>"]

    def some(table):
        return {key: value for key, value in table.items() if rng.random() < 0.4}

    def flagged(*more):
        flags = {key: rng.random() < 0.3 for key in ("single_word", "lstrip", "normalized", *more)}
        return {"content": rng.choice(tokens)} | flags

    def specials(**extra):
        keys = ["pad_token", "eos_token", "bos_token", "mask_token"]
        named = {key: rng.choice([rng.choice(tokens), flagged() | extra, None]) for key in keys}
        return named | {
            "image_token": rng.choice(tokens),
            "additional_special_tokens": rng.sample(tokens, rng.randrange(3)),
            "extra_special_tokens": rng.choice([{}, {"audio_token": "<e>"}, rng.sample(tokens, 2)]),
        }

    def change(model):
        model.normalizer = normalizers.Lowercase()
        model.add_tokens([AddedToken(**flagged("special")) for _ in range(rng.randrange(3))])
        if rng.random() < 0.2:
            model.enable_padding(pad_token="<fill>")

    decoder = {str(id_): flagged("special") for id_ in rng.sample(range(6, 12), 2)}
    decoder = dict(zip(decoder, {t["content"]: t for t in decoder.values()}.values(), strict=False))
    config = specials(__type="AddedToken") | {"added_tokens_decoder": decoder}
    files = {
        CONFIG: some(config | {"split_special_tokens": True, "add_prefix_space": True}),
        MAP: some(specials()),
        ADDED: some({token: 20 + n for n, token in enumerate(tokens)}),
    }
    write_folder(folder, {name: t for name, t in files.items() if rng.random() < 0.7}, change)
    return " ".join(f"{token} good{token}day {token.lower()}" for token in tokens)


@pytest.mark.slow
def test_against_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    for seed in range(len(CASES) + 500):
        (folder := tmp_path / str(seed)).mkdir()
        if seed < len(CASES):
            write_folder(folder, CASES[seed][0])
            text = CASES[seed][1]
        else:
            text = random_folder(folder, random.Random(seed))
        theirs, ours = transformers.PreTrainedTokenizerFast.from_pretrained(folder), loaded(folder)
        assert ours.encode(text) == theirs.encode(text, add_special_tokens=False), seed
        for kind in ("bos", "eos", "pad"):
            assert ours.specials.get(kind) == getattr(theirs, f"{kind}_token_id"), seed
