"""Which tokens are trained, under templates that do what real ones do."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from seqfeed import DataError, JobError
from seqfeed_service.tokenizers import load_tokenizer
from support.chat import CHATML, chat_job, dialogue, ids_and_masks, shown, write_tokenizer
from support.containers import saved
from support.jobs import ROOT, read_epoch

TWO = dialogue("Q1", "A1", "Q2", "A2")
IS_ANSWER = "{% if m.role == 'assistant' %}"


def loop(body, after="", prompt=None):
    prompt = f"{{% if add_generation_prompt %}}{prompt}{{% endif %}}" if prompt else ""
    return f"{{% for m in messages %}}{body}{{% endfor %}}{after}{prompt}"


@pytest.mark.parametrize(
    ("template", "right"),
    [
        pytest.param(
            loop("<{{ m.role[0] }}>{{ m.content }}<e>\n", prompt="<a>"),
            "<u>Q1<e>\n<a>⟦A1<e>⟧\n<u>Q2<e>\n<a>⟦A2<e>⟧\n",
            id="usual",
        ),
        pytest.param(
            "{{ bos_token }}"
            + loop(IS_ANSWER + " {{ m.content }}</s>{% else %}[I]{{ m.content }}{% endif %}"),
            "<s>[I]Q1⟦ A1</s>⟧[I]Q2⟦ A2</s>⟧",
            id="no generation prompt",
        ),
        pytest.param(
            loop("{{ m.role[0] }}:{{ m.content }}<e>", "{{ eos_token }}"),
            "u:Q1<e>a:⟦A1<e>⟧u:Q2<e>a:⟦A2<e></s>⟧",
            id="eos after the last turn",
        ),
        pytest.param(
            loop(IS_ANSWER + "<a>{% else %}<u>{% endif %}{{ m.content }}", "<u>", "<a>"),
            "<u>Q1<a>⟦A1<u>⟧Q2<a>⟦A2<u>⟧",
            id="the next turn's marker ends a turn",
        ),
        pytest.param(
            loop("{{ '<e>' * (not loop.first) }}{{ m.role[0] }}:{{ m.content }}", "<e>"),
            "u:Q1<e>a:⟦A1<e>⟧u:Q2<e>a:⟦A2<e>⟧",
            id="the next iteration ends a turn",
        ),
        pytest.param(
            "<u>"
            + loop("{{ m.content }}<e>{{ '<%s>' % loop.nextitem.role[0] if not loop.last }}"),
            "<u>Q1<e><a>⟦A1<e>⟧<u>Q2<e><a>⟦A2<e>⟧",
            id="an iteration starts the next turn",
        ),
        pytest.param(
            loop(
                "<{{ m.role[0] }}>" + IS_ANSWER + "{{ '<think></think>' * loop.last }}{% endif %}"
                "{{ m.content }}<e>",
                prompt="<a>",
            ),
            "<u>Q1<e><a>⟦A1<e>⟧<u>Q2<e><a>⟦<think></think>A2<e>⟧",
            id="earlier turns are written otherwise",
        ),
        pytest.param(
            loop("{{ loop.index }}{{ m.role[0] }}:{{ m.content }}<e>{% continue %}x"),
            "1u:Q1<e>2a:⟦A1<e>⟧3u:Q2<e>4a:⟦A2<e>⟧",
            id="numbered turns",
        ),
        pytest.param(
            "{% set ns = namespace(all=[]) %}"
            + loop("{% set ns.all = ns.all + [{'role': m.role, 'content': m.content}] %}")
            + "{% for m in ns.all %}{{ m.role[0] }}:{{ m.content }}<e>{% endfor %}",
            "u:Q1<e>a:⟦A1<e>⟧u:Q2<e>a:⟦A2<e>⟧",
            id="copied turns",
        ),
        pytest.param(
            loop("{{ m.role[0] }}:{% for p in m.content %}{{ p.text }}{% endfor %}<e>"),
            "u:Q1<e>a:⟦A1<e>⟧u:Q2<e>a:⟦A2<e>⟧",
            id="it takes only parts",
        ),
        pytest.param(
            loop(IS_ANSWER + "{% generation %}{{ m.content[0] }}<e>{% endgeneration %}{% endif %}"
                 "{{ m.content }}"),
            "Q1⟦A<e>⟧A1Q2⟦A<e>⟧A2",
            id="marked",
        ),
        pytest.param(
            "{{ strftime_now('%d %b %Y') }}" + loop("|{{ m.content }}<e>"),
            "26 Jul 2024|Q1<e>|⟦A1<e>⟧|Q2<e>|⟦A2<e>⟧",
            id="the date",
        ),
    ],
)  # fmt: skip
def test_each_answer_and_its_end_are_trained(tmp_path, template, right):
    job = chat_job(tmp_path, [TWO], template)
    write_tokenizer(tmp_path, template, markup="<u> <a> <e>")
    assert shown(job) == [right]


TRAPS = ["A1", "assistant", "<|start|>assistant\n", "<|end|>", "\n", " ", "é", "語", "😀", "zq"]


@pytest.mark.long
@settings(max_examples=25)
@given(st.lists(st.lists(st.sampled_from(TRAPS), max_size=4).map("".join), min_size=2, max_size=7))
def test_no_content_misleads_it(tmp_path_factory, texts):
    for template, written in (
        (CHATML, str),
        (CHATML.replace("m.content", "m.content|trim"), str.strip),
    ):
        job = chat_job(tmp_path_factory.mktemp("job"), [dialogue(*texts)], template)
        forms = ["<|start|>user\n{}<|end|>\n", "<|start|>assistant\n⟦{}<|end|>⟧\n"]
        assert shown(job) == ["".join(forms[n % 2].format(written(t)) for n, t in enumerate(texts))]


def test_a_tokenizer_of_another_kind_gives_its_own_offsets(tmp_path):
    words = ["?", "user", "assistant", "q1", "a1", "é"]
    model = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    model.normalizer, model.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    model.add_special_tokens(["<|start|>", "<|end|>"])
    job = chat_job(tmp_path, [dialogue("É É Q1", "A1 É")])
    model.save(str(tmp_path / "tokenizer.json"))
    ((ids, mask),) = ids_and_masks(read_epoch(job))
    assert (ids, mask) == ([6, 1, 5, 5, 3, 7, 6, 2, 4, 5, 7], [False] * 8 + [True] * 3)


def test_an_added_token_that_takes_in_blanks_shifts_nothing(tmp_path):
    job = chat_job(tmp_path, [dialogue("Q   ", "A"), dialogue("Q", "A")])
    path = tmp_path / "tokenizer.json"
    path.write_text(path.read_text().replace('"lstrip": false', '"lstrip": true'))
    assert [each.partition("assistant\n")[2] for each in shown(job)] == ["⟦A<|end|>⟧\n"] * 2


@pytest.mark.parametrize("is_marked", [False, True])
@pytest.mark.parametrize(
    ("train_on", "weights", "right"),
    [
        ("last", (1, 1), "Q1<e>A1<e>Q2<e>⟦A2<e>⟧"),
        ("assistant", (1, 0), "Q1<e>⟦A1<e>⟧Q2<e>A2<e>"),
        ("all", (1, 1), "⟦Q1<e>A1<e>Q2<e>A2<e>⟧"),
    ],
)
def test_train_on_and_weight(tmp_path, is_marked, train_on, weights, right):
    turn = "{{ m.content }}<e>"
    own = f"{IS_ANSWER}{{% generation %}}{turn}{{% endgeneration %}}{{% else %}}{turn}{{% endif %}}"
    turns = [each | {"weight": weights[n // 2]} for n, each in enumerate(TWO)]
    job = chat_job(tmp_path, [turns], loop(own if is_marked else turn), {"train_on": train_on})
    assert shown(job) == [right]


def test_the_template_alone_writes_special_tokens_unless_the_job_adds_some(tmp_path):
    template = "{{ bos_token }}" + loop("{{ m.content }}{{ eos_token }}")
    job = chat_job(tmp_path, [TWO[:2], TWO], template, {"pad": "</s>"})
    assert shown(job)[0] == "<s>Q1</s>⟦A1</s>⟧"
    job = chat_job(
        tmp_path, [TWO[:2], TWO[:3]], loop("{{ m.content }}"), {"bos": True, "eos": True}
    )
    with pytest.warns(UserWarning, match="ends an answer with no special token in 1 conversations"):
        assert shown(job) == ["<s>Q1⟦A1</s>⟧", "<s>Q1⟦A1⟧Q2</s>"]


@pytest.mark.parametrize("tokenizer", ["bytes", str(ROOT / "tests/release/stored/pieces.model")])
def test_plain_needs_no_tokenizer_json(tmp_path, tokenizer):
    chat = [{"user": "{q} "}, {"assistant": "{a}"}]
    field = {"tokenizer": tokenizer, "chat": chat, "template": "plain"}
    job = chat_job(tmp_path, [{"q": "the old", "a": "house"}], field=field)
    ((ids, mask),) = ids_and_masks(read_epoch(job))
    own = load_tokenizer(tokenizer)
    assert ids == [*own.encode("the old house"), own.specials["eos"]]
    assert mask == sorted(mask)
    assert own.decode(ids[mask.index(True) : -1]) == "house"


@pytest.mark.parametrize(
    "template",
    [
        loop("{{ m.content }}<|eot_id|>"),
        loop("{% generation %}{{ m.content }}{% endgeneration %}<e>"),
    ],
    ids=["another model's", "marks that stop short"],
)
def test_an_answer_whose_end_is_no_trained_special_token_warns(tmp_path, template):
    job = chat_job(tmp_path, [TWO], template)
    write_tokenizer(tmp_path, template, markup="<e>")
    with pytest.warns(UserWarning, match="ends an answer with no special token in 1"):
        read_epoch(job)


@pytest.mark.parametrize("answer", [{"content": "<think>hm</think>A"}, {"reasoning_content": "hm"}])
def test_reasoning_that_a_template_leaves_out_warns(tmp_path, answer):
    template = loop("{{ m.content.split('</think>')[-1] }}<e>")
    assert shown(chat_job(tmp_path, [[TWO[0], TWO[1] | answer, *TWO[2:]]], template))
    with pytest.warns(UserWarning, match="leaves out the last answer's reasoning of 1"):
        read_epoch(chat_job(tmp_path, [[TWO[0], TWO[1] | answer]], template))


def test_the_eos_that_a_crop_keeps_is_not_trained(tmp_path):
    field = {"template": "plain", "max_length": 6, "too_long": "crop"}
    job = chat_job(tmp_path, [TWO, TWO[:2]], field=field)
    assert shown(job) == ["Q1⟦A1⟧Q</s>", "Q1⟦A1</s>⟧"]


def test_reasoning_that_the_generation_prompt_opens_or_closes(tmp_path):
    turn = "<{{ m.role[0] }}>{{ m.content }}<e>"
    turns = [dialogue("Q", "<think>\nhm</think>A"), dialogue("Q", "A")]
    job = chat_job(tmp_path, turns, loop(turn, prompt="<a><think>\n"))
    assert shown(job) == ["<u>Q<e><a><think>\n⟦hm</think>A<e>⟧", "<u>Q<e><a>⟦A<e>⟧"]
    job = chat_job(tmp_path, turns, loop(turn, prompt="<a><think></think>"))
    with pytest.warns(UserWarning, match="reasoning in 1 conversations is not trained"):
        assert shown(job)[0] == "<u>Q<e><a><think>\nhm</think>⟦A<e>⟧"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages | map(attribute='content') | join }}", "answers cannot be found.*generation"),
        (loop("{{ messages[-loop.index].content }}"), "answers cannot be found"),
        (loop("{{ m.role }}"), "does not write the turns' content"),
        ("{% macro f() %}{% generation %}{% endgeneration %}{% endmacro %}", "within a macro"),
        ("{% for m in messages %}", "line 1: Unexpected end"),
        ("{{ messages | random }}", "No filter named 'random'"),
        ("{{ prompt }}", "never uses `messages`"),
        ("{{ messages }}" + "{% if 1 %}" * 900, "nested too deeply"),
        (None, "has no chat template"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_template_that_cannot_serve_is_refused(tmp_path, template, message):
    with pytest.raises(JobError, match=f"field 'input_ids': .*{message}"):
        read_epoch(chat_job(tmp_path, [TWO], template))


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise_exception('No Q2')", "the template raised an error: No Q2"),
        ("m.content + 1", "TypeError"),
        ("m.__class__.__mro__", "SecurityError"),
        ("messages.pop()", "SecurityError"),
        ("'x' * 70000000", "which is the limit"),
    ],
)
def test_a_template_that_fails_makes_a_bad_record(tmp_path, fault, message):
    template = loop(f"{{{{ {fault} if m.content == 'Q2' }}}}{{{{ m.content }}}}<e>")
    with pytest.raises(DataError, match=rf"chat\.jsonl, line 2: field 'input_ids': .*{message}"):
        read_epoch(chat_job(tmp_path, [TWO[:2], TWO], template))
    with pytest.warns(UserWarning, match="skipped 1 bad records"):
        assert len(shown(chat_job(tmp_path, [TWO[:2], TWO], template, on_error="skip"))) == 1


def test_the_template_is_found_wherever_the_folder_keeps_it(tmp_path):
    def named(name):
        return name + loop("{{ m.content }}<e>")

    def starts(**field):
        records = [{"messages": TWO}, {"messages": TWO, "tools": [{"name": "f"}]}]
        job = chat_job(tmp_path, records, field={"tools": "tools", **field})
        write_tokenizer(tmp_path, config, markup="<e>")
        with pytest.warns(UserWarning, match="leaves out the tools of 1 conversations"):
            return [each[0] for each in shown(job)]

    config = None
    saved(tmp_path, "chat_template.json", f'{{"chat_template": "{named("a")}"}}')
    assert starts() == ["a", "a"]
    config = [
        {"name": "tool_use", "template": named("c")},
        {"name": "default", "template": named("b")},
    ]
    assert starts() == ["b", "c"]
    saved(tmp_path, "chat_template.jinja", named("d"))
    assert starts() == ["d", "d"]
    (tmp_path / "additional_chat_templates").mkdir()
    saved(tmp_path, "additional_chat_templates/tool_use.jinja", named("e"))
    assert starts() == ["d", "e"]
    saved(tmp_path, "own.jinja", "\ufeff" + named("f") + "\r\n")
    assert starts(template="own.jinja") == ["f", "f"]
