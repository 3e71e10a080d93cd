"""An override gives the job that a user would get by editing the file, or says what is wrong."""

import copy
import tomllib
from types import MappingProxyType

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed_service.job.load import load_job
from seqfeed_service.job.override_text import parse_key, parse_value

JOB = """
seed = 1
sort_by = ["src", "trg"]
fields.src = { tokenizer = "bytes", online = true }
fields.trg = { tokenizer = "bytes" }
sources.news = { files = { src = "news.en", trg = "news.de" }, weight = 1 }
sources."wmt.v2" = { files = "wmt.tsv", weight = 3, split = [0, 0.9] }
batch = { max_tokens = 64, window = 50 }
transform = [
    { call = "casing", args = { fields = ["src"], upper = 0.1 }, sources = "news" },
    { call = "own:noise", args = { rate = 0.1 } },
]
phase = [{ name = "start", until = { steps = 5 } }, { name = "end", weights = { news = 9 } }]
"""
FIRST, SECOND = (line + "\n" for line in JOB.splitlines() if line.startswith("    {"))
NEWS = 'sources.news = { files = { src = "news.en", trg = "news.de" }, weight = 1 }\n'

# Each case has the overrides, and then the edits of the file that they stand for.
EDITS = [
    (["seed=2"], {"seed = 1": "seed = 2"}),
    (["seed=2", "seed = 3"], {"seed = 1": "seed = 3"}),
    (["order=stored"], {"seed = 1": "seed = 1\norder = 'stored'"}),
    (["batch.max_tokens=8_192"], {"= 64": "= 8192"}),
    (["batch={max_tokens=9}"], {"= 64": "= 9"}),
    (["batch={}"], {}),
    (["batch.max_tokens={src=9}"], {"= 64": "= { src = 9 }"}),
    (["batch.max_tokens=null", "batch.max_rows=2"], {"max_tokens = 64": "max_rows = 2"}),
    (["batch.max_rows=null", "concat.same=null", "pack=null"], {}),
    (["sort_by=[trg, src]"], {'["src", "trg"]': '["trg", "src"]'}),
    (["sources.news.weight=0.5"], {"weight = 1": "weight = 0.5"}),
    (["sources={news={weight=0.5}}"], {"weight = 1": "weight = 0.5"}),
    (['sources."wmt.v2".weight=4'], {"weight = 3": "weight = 4"}),
    (["sources['wmt.v2'].split[1]=0.5"], {"0.9]": "0.5]"}),
    (["sources.news.files.src=my other.en"], {"news.en": "my other.en"}),
    (["sources.news.files={tag=a.tag}"], {'"news.de"': '"news.de", tag = "a.tag"'}),
    (["sources.news.files=a.tsv"], {'{ src = "news.en", trg = "news.de" }': '"a.tsv"'}),
    (['sources."wmt.v2".files={src=a,trg=b}'], {'"wmt.tsv"': '{ src = "a", trg = "b" }'}),
    (
        ["sources.x={files={src=a,trg=b}}", "sources.x.weight=2"],
        {"batch =": "sources.x = { files = { src = 'a', trg = 'b' }, weight = 2 }\nbatch ="},
    ),
    (
        ["sources.news=null", "phase.end.weights=null"],
        {NEWS: "", FIRST: "", ", weights = { news = 9 }": ""},
    ),
    (
        ["sources.news.fields.src.max_length=9"],
        {"weight = 1": "weight = 1, fields.src.max_length = 9"},
    ),
    (["fields.tag={}"], {"sources.news =": "fields.tag = {}\nsources.news ="}),
    (["fields.trg=false"], {'fields.trg = { tokenizer = "bytes" }': "", ', "trg"]': "]"}),
    (["fields.trg=null"], {'fields.trg = { tokenizer = "bytes" }': "", ', "trg"]': "]"}),
    (["transform[1].args.rate=1e-3"], {"rate = 0.1": "rate = 0.001"}),
    (["transform.1.args.rate=null"], {"rate = 0.1": ""}),
    (["transform.own:noise.args.mode=a=b#c"], {"rate = 0.1": "rate = 0.1, mode = 'a=b#c'"}),
    (["transform.casing.args.upper=0.2"], {"upper = 0.1": "upper = 0.2"}),
    (["transform.casing=null"], {FIRST: ""}),
    (["transform[2]={call=own:more}"], {SECOND: SECOND + "{ call = 'own:more' },"}),
    (["prepare[0]={call=own:clean}"], {"seed = 1": "seed = 1\nprepare = [{ call = 'own:clean' }]"}),
    (["phase.start.until.steps=7"], {"steps = 5": "steps = 7"}),
    (["phase[0].until=null", "phase[0].until.tokens=7"], {"steps = 5": "tokens = 7"}),
]


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.toml").write_text(JOB)
    return "train.toml"


@pytest.mark.parametrize(("overrides", "edits"), EDITS, ids=[" ".join(each[0]) for each in EDITS])
def test_overrides_equal_an_edit_of_the_file(job, tmp_path, overrides, edits):
    text = JOB
    for old, new in edits.items():
        assert text.count(old) == 1
        text = text.replace(old, new)
    (tmp_path / "edited.toml").write_text(text)
    assert load_job(job, overrides).job.plain() == load_job("edited.toml").job.plain()


@pytest.mark.parametrize(
    ("overrides", "child"),
    [
        ({"evaluate": True}, "evaluate = true"),
        ({"batch.window": 9, "order": "sorted"}, "order = 'sorted'\nbatch.window = 9"),
        ({"sources": None, "sources.dev.files": "dev.tsv"}, "sources.dev.files = 'dev.tsv'"),
        ({"fields.trg": False}, "fields.trg = false"),
    ],
)
def test_overrides_inherit_as_a_file_does(job, tmp_path, overrides, child):
    (tmp_path / "child.toml").write_text(f"extends = 'train.toml'\n{child}")
    assert load_job(job, overrides).job.plain() == load_job("child.toml").job.plain()


def test_a_limit_in_seconds_replaces_the_jobs_in_tokens():
    fields = {"x": {"type": "audio", "sample_rate": 8000}}
    job = {"fields": fields, "sources": {"a": {"files": "a.tsv"}}, "batch": {"max_tokens": 5}}
    assert load_job(job, {"batch.max_seconds": 2}).job.batch.max_tokens == {"x": 16_000}


MISTAKES = [
    (["batch.max_token=5"], "^override batch.max_token: unknown key .*did you mean 'max_tokens'"),
    (["bacth.max_tokens=5"], "^override bacth.max_tokens: unknown key bacth; did you mean 'batch'"),
    (["batch.windw=null"], "^override batch.windw: unknown key .*did you mean 'window'"),
    (["seed=2", "batch.window=many"], "^override batch.window: batch.window is 'many', but"),
    (["batch=null"], "^override batch: batch is missing"),
    (["pack.length=8"], "^override pack.length: pack.field is missing"),
    (["sources.nwes.files=a"], "^override sources.nwes.files: .* no source 'nwes'; did you mean"),
    (["sources={nwes={files=a}}"], "no source 'nwes'.*set sources.nwes to a table"),
    (["sources.nwes={weight=1}"], "^override sources.nwes: sources.nwes.files is missing"),
    (["sources.nwes=null"], "no source 'nwes'; did you mean 'news'"),
    (["sources.wmt.v2.weight=1"], 'needs quotes, as in sources."wmt.v2"'),
    (["sources.news.files.scr=a"], "no column 'scr'; did you mean 'src'"),
    (["fields.scr.max_length=5"], "no field 'scr'; did you mean 'src'"),
    (["sources.news.fields.scr.max_length=5"], "override .* names 'scr', which is no field"),
    (["transform=null", "fields.src=null", "fields.trg=null"], "removes the last field"),
    (["transform[2].args.a=1"], r"no transform\[2\]; entries count from 0"),
    (["transform[3]={call=a:b}"], r"setting transform\[2\] as a whole adds one"),
    (["transform[2]=null"], r"no transform\[2\]"),
    (["transform.caseing.augment=true"], "no transform 'caseing'; did you mean 'casing'"),
    (["transform[1].call=casing", "transform.casing=null"], r"transform\[0\] or transform\[1\]"),
    (["transform[1].args.rat=null"], r"no transform\[1\].args.rat; did you mean 'rate'"),
    (["phase.end.ramp=3"], r"^override phase.end.ramp: phase\[1\].ramp is 3"),
    (["prepare.call=a:b"], r"prepare is a list; give a number, as in prepare\[0\]"),
    (["batch.max_tokens.src=5"], "batch.max_tokens is 64, which has no keys"),
    (["batch.drop_last=true"], "^train.toml with the override 'batch.drop_last': .*needs max_rows"),
    (["sources.news.weight=2", "evaluate=true"], "with the overrides .*weight"),
    (["extends=a.toml"], "base cannot be overridden"),
    (["seed"], "^override seed: write KEY=VALUE"),
    (["seed="], "the value is missing"),
    (["sort_by=[src"], "not valid TOML"),
    (["batch={window=null}"], "an override of its own"),
    (["transform[1].args.on=False"], 'write false, or "False" in quotes'),
    (["transform[1].args.rate=.5"], "write 0.5,"),
    ({"batch..window": 1}, "^override batch..window: this is no key"),
    ({"batch.collate": print}, 'name a function as "module:function"'),
    ({3: 1}, "keys must be text"),
    ("seed=2", "give a dict such as"),
]


@pytest.mark.parametrize(("overrides", "message"), MISTAKES, ids=[str(m[0])[:50] for m in MISTAKES])
def test_a_mistake_names_its_override(job, overrides, message):
    with pytest.raises(seqfeed.JobError, match=message):
        load_job(job, overrides)


def test_a_mistake_in_the_file_still_names_the_file(job, tmp_path):
    (tmp_path / job).write_text(JOB.replace("window", "windw"))
    with pytest.raises(seqfeed.JobError, match=r"^train\.toml: unknown key batch\.windw"):
        load_job(job, {"batch.max_tokens": 5})


def test_an_overrides_paths_and_modules_count_from_the_working_folder(job, tmp_path, monkeypatch):
    (here := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(here)
    loaded = load_job(tmp_path / job, {"sources.news.files.src": "a.en"})
    files = {"src": [str(here / "a.en")], "trg": [str(tmp_path / "news.de")]}
    assert (loaded.job.sources["news"].files, loaded.folders) == (files, [str(tmp_path)])
    assert load_job(tmp_path / job, {"batch.collate": "a:b"}).folders == [str(tmp_path), str(here)]


def test_pythons_values_are_taken_and_left_unchanged(job, tmp_path):
    keys = tomllib.loads(JOB) | {"sort_by": ("src", "trg"), "seed": np.int64(1), "order": None}
    keys["sources"]["wmt.v2"]["files"] = tmp_path / "wmt.tsv"
    overrides = {'sources."wmt.v2".split': np.array([0, 0.9]), "transform": keys["transform"]}
    overrides |= {"transform[1].args.rate": np.float64(0.5)}
    before = copy.deepcopy(keys)
    loaded = load_job(MappingProxyType(keys), overrides)
    assert loaded.job.plain() == load_job(job, ["transform[1].args.rate=0.5"]).job.plain()
    assert keys == before


def test_a_dict_that_no_file_could_equal_is_refused(job):
    keys = tomllib.loads(JOB)
    for wrong, message in [
        (keys | {"sede": None}, "^the job's dict: unknown key sede"),
        (keys | {"sort_by": {"src"}}, "^the job's dict: sort_by is of type set"),
        ([keys], "a job is the path of a job file, or a dict"),
    ]:
        with pytest.raises(seqfeed.JobError, match=message):
            load_job(wrong)
    keys["batch"]["batch"] = keys["batch"]
    for given_job, overrides in [(keys, None), (job, {"batch": keys["batch"]})]:
        with pytest.raises(seqfeed.JobError, match="nested more than"):
            load_job(given_job, overrides)


SCALARS = st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.text(), SCALARS | st.lists(SCALARS, max_size=3))
def test_what_a_toml_writer_gives_is_read_back(name, value):
    assert parse_key("a." + tomli_w.dumps({name: 0}).removesuffix(" = 0\n")) == ["a", name]
    assert parse_value(tomli_w.dumps({"a": value}).removeprefix("a = ").strip()) == value


STEPS = ["sources", "news", "fields", "src", "files", "transform", "0", "2", "args", "batch", "x"]
VALUES = st.recursive(
    st.sampled_from([None, False, 1, "src"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(STEPS), inner),
    max_leaves=3,
)


@given(
    st.dictionaries(
        st.lists(st.sampled_from(STEPS), min_size=1, max_size=4).map(".".join), VALUES, max_size=3
    )
)
def test_any_override_gives_a_job_or_a_job_error(overrides):
    try:
        loaded = load_job(tomllib.loads(JOB), overrides)
    except seqfeed.JobError as refusal:
        message = str(refusal)
    else:
        message = loaded.label
    assert "override" in message or not overrides
