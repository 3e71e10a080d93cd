"""The recorded batches of fastNLP's MixDataLoader."""

from collections import Counter

import pytest

from support.jobs import examples, needs_shared, read_epoch, write_job, write_jsonl
from support.recorded import compare, recorded

pytestmark = needs_shared


def job_of(folder, case, window, sources=None):
    ratio, data = case.get("ds_ratio"), recorded("fastnlp")["datasets"]
    tables = {}
    for name, each in data.items():
        records = [
            {"x": x, "y": y} for x, y in zip(each["x_pattern"], each["y_pattern"], strict=True)
        ]
        tables[name] = {"files": write_jsonl(folder / f"{name}.jsonl", records * each["repeat"])}
        tables[name] |= (sources or {}).get(name, {})
        if isinstance(ratio, dict):
            # fastNLP floors a float product, so 300 x 0.41 is 122 and not 123: a fault. Its other
            # results for this ratio are compared at the ratio that really gives 122.
            tables[name]["repeat"] = 0.407 if ratio[name] == 0.41 else ratio[name]
    return write_job(
        folder,
        order="stored",
        fields={"x": {}, "y": {}},
        sources=tables,
        mix={"mode": case["mode"]} | ({"sizes": ratio} if isinstance(ratio, str) else {}),
        batch={
            "max_rows": case["batch_size"],
            "drop_last": case.get("drop_last", False),
            "window": window,
        },
    )


@pytest.mark.long
def test_every_mode_ratio_and_drop_last(tmp_path):
    data = recorded("fastnlp")

    def check(case):
        for window in (100, 10_000):
            batches = read_epoch(job_of(tmp_path, case, window))
            assert [batch.size for batch in batches] == case["batch_sizes"]
            if not case["random"]:
                assert [list(map(list, examples([batch]))) for batch in batches] == case["batches"]
                continue
            counts = Counter(source for source, _ in examples(batches))
            assert counts == +Counter(case["rows_per_dataset"] or counts)
            for name, count in counts.items():
                drawn = [n for source, n in examples(batches) if source == name]
                assert drawn == [k % data["datasets"][name]["rows"] for k in range(count)]

    compare(data["cases"], lambda case: str(list(case.values())[:4]), {}, check)


def test_padding_for_each_source(tmp_path):
    def check(case):
        pads = case["pad_x"] if isinstance(case["pad_x"], dict) else {}
        sources = {name: {"fields": {"x": {"pad": pad}}} for name, pad in pads.items()}
        batches = read_epoch(job_of(tmp_path, case, 100, sources))[:3]
        assert [{name: array.tolist() for name, array in b.items()} for b in batches] == case[
            "first_batches"
        ]

    compare(recorded("fastnlp")["collate"], lambda case: str(case["pad_x"]), {}, check)
