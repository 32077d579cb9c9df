"""The example pipelines give what their pages say."""

import pytest

from example_data import EXAMPLES, RAND_ROWS, churn
from hushstream.stream import load_pipeline, replay
from support import ROOT, values


def newton(name, tmp_path):
    data = RAND_ROWS
    if name in EXAMPLES:
        data = tmp_path / "data.csv"
        data.write_text("".join(EXAMPLES[name]()))
    result = replay(load_pipeline(ROOT / "deploy" / "pipelines" / f"{name}.toml"), data).results[0]
    return result, {status.name: status for status in result.constraints}


def test_the_portfolio(tmp_path):
    result, statuses = newton("portfolio", tmp_path)
    assert values(result).sum() == pytest.approx(1)
    verdicts = [statuses[f"{stock} <= 0.2"].verdict for stock in ("KO", "JNJ", "WMT")]
    assert verdicts == ["undecided"] * 3
    assert "dependent" in result.warnings
    assert statuses["KO <= 0.2"].multiplier == pytest.approx(0.2, abs=0.005)


def test_the_pollsters(tmp_path):
    result, _ = newton("pollsters", tmp_path)
    assert [values(result).min(), values(result).max()] == pytest.approx([0.05, 0.29], abs=0.005)
    assert result.convergence.loss == pytest.approx(0.26, abs=0.005)


def test_the_regression(tmp_path):
    result, statuses = newton("visits", tmp_path)
    verdicts = [statuses[name].verdict for name in ("disea >= 0", "hlthg >= 0", "lpi <= 0")]
    assert verdicts == ["slack", "undecided", "undecided"]
    assert result.estimates["lpi"].lower == pytest.approx(-0.076, abs=0.0005)
    assert result.estimates["disea"].value == pytest.approx(0.124, abs=0.0005)


def test_the_private_models_find_the_effect_of_a_ticket(tmp_path):
    (data := tmp_path / "churn.csv").write_text("".join(churn(100_000)))
    for name, effect in (("target", "tickets"), ("gradient", "tickets"), ("effect", "functional")):
        pipeline = load_pipeline(ROOT / "deploy" / "pipelines" / f"churn_{name}.toml")
        found = replay(pipeline, data, insecure_seed=0).results[0]
        assert found.estimates[effect].value == pytest.approx(0.3, abs=0.08)


def replayed(name, tmp_path):
    (data := tmp_path / "data.csv").write_text("".join(EXAMPLES[name]()), "utf-8")
    return replay(
        load_pipeline(ROOT / "deploy" / "pipelines" / f"{name}.toml"), data, insecure_seed=0
    )


def test_the_searches(tmp_path):
    found = replayed("searches", tmp_path).of("top_searches")
    assert [*found.estimates] == ["weather", "🍕", "news", "café", "天気", "maps", "train times"]
    assert values(found)[:2] == pytest.approx([0.15, 0.11], abs=0.005)
    assert found.detection_limit == pytest.approx(0.0075, abs=0.0005)


def test_the_checkout(tmp_path):
    (found,) = (r.differences for r in replayed("checkout", tmp_path).results if r.differences)
    assert found["proportion"].verdict == "higher"
    assert found["proportion"].lower < 0.02 < found["proportion"].upper


def test_the_clicks(tmp_path):
    found = replayed("clicks", tmp_path).of("click")
    assert set([*found.estimates][2:4]) == {"ad=3 & device=phone", "ad=2"}
    assert found.estimates["position"].value == pytest.approx(-0.2, abs=0.03)
    assert found.nonzero < 2000
