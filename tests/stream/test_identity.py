"""What counts as the same value, and the warnings for what may have been misread."""

import json
import os
import subprocess
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hushstream.stream import Run, parse_pipeline, replay
from support import COMMAND

ID = 2282218195625938945
SHARE = 'operators.share = { type = "proportion", input = "ok" }'
DECOMPOSED = unicodedata.normalize("NFD", "Zürich")


def made(keys, operators=SHARE):
    return parse_pipeline(f'name = "test"\n{operators}\n[input]\n{keys}')


def asking(question):
    return f'operators.ok = {{ type = "threshold", input = "v", {question} }}\n{SHARE}'


def results_of(pipeline, columns):
    (run := Run(pipeline, insecure_seed=0)).update(columns)
    return run.results()


@pytest.fixture(params=["lists", "pandas", "arrow", "parquet", "jsonl", "csv"])
def run_on(request, tmp_path):
    def run(pipeline, values, kind):
        table = pa.table({"v": pa.array(values, kind), "ok": [1] * len(values)})
        path = tmp_path / f"events.{request.param}"
        match request.param:
            case "lists":
                return results_of(pipeline, {"v": values, "ok": [1] * len(values)})
            case "pandas":
                return results_of(
                    pipeline, table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
                )
            case "arrow":
                return results_of(
                    pipeline, dict(zip(table.column_names, table.columns, strict=True))
                )
            case "parquet":
                pq.write_table(table, path)
            case "jsonl":
                path.write_text("\n".join(json.dumps({"v": v, "ok": 1}) for v in values))
            case "csv":
                path.write_text("v,ok\n" + "".join(f"{v or ''},1\n" for v in values), "utf-8")
        return replay(pipeline, path)

    return run


@pytest.mark.parametrize(
    ("same", "near", "kind"),
    [(ID, ID + 1, pa.int64()), (0.1, 0.100001, pa.float32()), ("Zürich", "Zurich", pa.string())],
)
def test_a_value_equals_itself_and_not_its_neighbour(run_on, same, near, kind):
    values = [same, near, None, DECOMPOSED if same == "Zürich" else same, near, near]
    written = json.dumps(same)
    assert run_on(made(f"where = {{ v = {written} }}"), values, kind).of("share").n == 2
    share = run_on(made("", asking(f"equals = {written}")), values, kind).of("share")
    assert (share.n, share.estimates["proportion"].value) == (5, 0.4)
    groups = run_on(made('group_by = ["v"]'), values, kind).results
    assert {r.group_label: r.n for r in groups} == {str(same): 2, str(near): 3, "other": 1}


def test_na_is_text_except_in_csv_which_has_no_other_null(run_on, request):
    values, is_csv = ["NA", "NA", "NA", "EU"], "csv" in request.node.name.partition("[")[2]
    assert (
        run_on(made("", asking('equals = "EU"')), values, pa.string()).of("share").n
        == 4 - 3 * is_csv
    )
    assert run_on(made("", asking('equals = "NA"')), values, pa.string()).of("share").n == 4


def test_labels_that_differ_only_in_case_warn_and_a_setting_joins_them():
    columns = {"v": ["Paris", "PARIS", "paris", "Lyon"], "ok": [1] * 4}
    apart = results_of(made('group_by = ["v"]'), columns).results
    assert [r.group_label for r in apart if "similar_labels" not in r.warnings] == ["Lyon"]
    joined = results_of(made('group_by = ["v"]\nignore_case = true'), columns).results
    assert {r.group_label: r.n for r in joined} == {"lyon": 1, "paris": 3}
    asked = made('ignore_case = true\nwhere = { v = "pARIS" }', asking('equals = "Paris"'))
    assert results_of(asked, columns).of("share").estimates["proportion"].value == 1


PRIVATE = 'operators.ok = { type = "privatizer", input = "v", epsilon = 1 }\n' + SHARE


@pytest.mark.parametrize("operators", [SHARE.replace('"ok"', '"v"'), PRIVATE])
def test_a_yes_no_that_is_only_ever_true_or_absent_warns(operators):
    def share(answers, operators=operators):
        return results_of(made("independent = true", operators), {"v": answers * 500}).of("share")

    omitted = [True] + [None] * 9
    assert "only_true" in share(omitted).warnings
    assert "only_true" not in share([True, False, *omitted]).warnings + share([True]).warnings
    mended = share(omitted, operators.replace('"v"', '"v", default = false'))
    assert "only_true" not in mended.warnings
    assert mended.estimates["proportion"].lower < 0.1 < mended.estimates["proportion"].upper


def test_small_numbers_are_not_quietly_seconds_of_1970():
    keys, columns = (
        'time = "t"\nwindow = "1d"\ntimezone = "America/Lima"\n',
        {"t": [22340], "ok": [1]},
    )
    assert "times_in_1970" in results_of(made(keys), columns).of("share").warnings
    found = results_of(made(keys + 'time_format = "days"'), columns).of("share")
    assert (found.window.start[:10], "times_in_1970" in found.warnings) == ("2031-03-02", False)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("form", ["--json", "--csv"])
def test_results_are_utf_8_under_an_ascii_locale(tmp_path, form):
    (pipeline := tmp_path / "p.toml").write_text(
        f'name = "é"\ninput.group_by = ["é"]\n{SHARE}', "utf-8"
    )
    (rows := tmp_path / "é.csv").write_text("é,ok\nZürich 東京,1\nragged\n", "utf-8")
    done = subprocess.run(
        [COMMAND, "replay", pipeline, rows, form, "--rejects", rejects := tmp_path / "rejects"],
        capture_output=True,
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    assert "Zürich 東京" in done.stdout.decode(), done.stderr
    assert json.loads(rejects.read_bytes())["source"] == str(rows)


def test_a_float32_column_is_read_as_typed_in_bulk():
    typed = np.array(
        [float(f"{n}e{e}") for n in (1, 333, 999_999, 1_234_567) for e in range(-12, 12)]
    )
    where = f"where = {{ v = {typed.tolist()} }}"
    columns = {"v": typed.astype(np.float32), "ok": np.ones(len(typed))}
    assert results_of(made(where), columns).filtered == 0


@pytest.mark.parametrize(("ignore_case", "share"), [("true", 0.5), ("false", 0.0)])
def test_a_thresholds_default_is_compared_as_a_value_would_be(ignore_case, share):
    pipeline = parse_pipeline(f"""
        name = "test"
        input.ignore_case = {ignore_case}
        operators.pro = {{ type = "threshold", input = "plan", equals = "Pro", default = "pro" }}
        operators.share = {{ type = "proportion", input = "pro" }}
    """)
    (run := Run(pipeline)).update({"plan": [None, "free"]})
    assert run.results().of("share").estimates["proportion"].value == share
