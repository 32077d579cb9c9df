"""`top_terms`, and histograms of long lists."""

import json

import numpy as np
import pytest

from experiments import long_lists, top_terms
from experiments.chains import chain
from hushstream.operators.privacy.mechanisms.projective import Projective
from hushstream.stream import PipelineError, Run, parse_pipeline
from support import values

AWKWARD = ["👍🏽", "=1+1", '"<b>', "10", "a", "ab", "日本語"]


def terms(top="", keys=""):
    return Run(chain("top_terms", 6, "", f"text = 10\n{keys}", top=top), insecure_seed=0)


def listed(folder, lines, epsilon=1):
    (folder / "list.txt").write_bytes(lines)
    text = f"""
        name = "test"
        [operators]
        report = {{ type = "privatizer", input = "x", categories_file = "list.txt", epsilon = {epsilon} }}
        fit = {{ type = "histogram", input = "report" }}
    """  # noqa: E501
    return parse_pipeline(text, folder)


def test_the_commonest_words_of_the_standard_library_are_found():
    of_25, of_50, is_false, holds, _, megabytes = top_terms.one_run("words", 4, 10**6, 1)
    assert (of_25 >= 23, of_50 >= 35, is_false, holds, megabytes < 8) == (
        True,
        True,
        False,
        True,
        True,
    )


@pytest.mark.slow_repeats
@pytest.mark.parametrize("epsilon", [1, 8])
def test_no_term_is_invented_from_uniform_noise(epsilon):
    assert not top_terms.one_run("uniform", epsilon, 200_000, 0)[2]


def test_any_text_is_found_whole_and_partitions_and_groups_add():
    run, random = terms('input = { group_by = ["g"], total = true }'), np.random.default_rng(0)
    for partition in range(3):
        x = random.choice(np.array([*AWKWARD, "much too long for it"], object), 12_000)
        run.update({"x": x, "g": random.integers(2, size=12_000)}, partition=partition)
    assert len(run.results().results) == 3
    for result in run.results().results:
        assert not result.warnings
        assert set(result.estimates) == {*AWKWARD[1:-1], "👍🏽…", "日本語…", "much too l…"}
        assert all(e.lower < 1 / 8 < e.upper for e in result.estimates.values())
    assert "'=1+1" in run.results().to_csv()


def test_people_who_repeat_a_term_widen_its_interval():
    random, errors = np.random.default_rng(0), []
    people = random.permutation(np.repeat(np.arange(400), 100))
    for top in ("", 'input.unit = "who"'):
        run = terms(top)
        run.update({"x": np.where(people % 2, "odd", "even").astype(object), "who": people})
        errors.append(run.results().of("fit").estimates["odd"].stderr)
    assert errors[0] < 0.01
    assert errors[1] == pytest.approx(0.5 / 400**0.5, rel=0.3)


def test_a_missing_text_is_skipped_or_with_a_default_counts_as_no_term():
    for keys, share in (("", 1), ('default = "" ', 0.5)):
        (run := terms(keys=keys)).update({"x": np.array(["yes", None, "yes", ""] * 3000, object)})
        assert values(run.results().of("fit")) == pytest.approx([share], abs=0.03)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("epsilon", [1, 3, 5, 6])
def test_fifty_thousand_categories_have_nearly_the_least_variance(epsilon):
    ratio, bits = long_lists.measure(epsilon)
    assert 0.9 < ratio < 1.1
    assert bits <= 24


@pytest.mark.parametrize(("epsilon", "size"), [(1, 40), (2.5, 300), (5, 20)])
def test_the_fourier_decoding_counts_as_a_loop_would(epsilon, size):
    mechanism = Projective(epsilon, size)
    reports = np.random.default_rng(0).integers(mechanism.alphabet[0], size=500)
    decoded = mechanism.support_counts(np.bincount(reports, minlength=mechanism.alphabet[0]))
    looped = mechanism.supports(reports[:, None], np.arange(mechanism.points)).sum(axis=0)
    assert decoded.tolist() == looped.tolist()


def test_a_list_as_people_save_it_is_the_same_list(tmp_path):
    clean = listed(tmp_path, "a\ncafé\n".encode()).fingerprints.reports
    assert listed(tmp_path, "\ufeffa\r\n\r\ncafe\u0301".encode()).fingerprints.reports == clean
    assert listed(tmp_path, b"a\ncafe\n").fingerprints.reports != clean


@pytest.mark.parametrize("lines", [b"", b"a\na\n", b"caf\xe9\n", b"x\n" * 1_000_001], ids=len)
def test_a_bad_list_is_refused(tmp_path, lines):
    with pytest.raises(PipelineError, match="categories_file"):
        listed(tmp_path, lines)


def test_a_list_in_the_pipeline_keeps_its_mechanism():
    pipeline = chain("histogram", 1, "", f"categories = {json.dumps([*range(4096)])}")
    assert pipeline.privatizers["report"].mechanism.name == "subset"
