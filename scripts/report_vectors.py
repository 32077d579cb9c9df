"""Prints docs/report_vectors.jsonl: words, and the report that each mechanism makes of them."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from hushstream.operators.contract import Context
from hushstream.operators.encoders.score_binarizer import ScoreBinarizer
from hushstream.operators.privacy.noise import Draws
from hushstream.operators.private_models.gradient import Gradient
from hushstream.operators.private_models.influence import Influence
from hushstream.stream import Pipeline, parse_pipeline
from hushstream.stream.client.events import columns_of
from hushstream.stream.client.manifest import manifest
from hushstream.stream.errors import PipelineError
from hushstream.stream.pipeline.columns import evaluate

REPORTS_EACH = 6
VECTOR = 'input = ["x", "y", "z"], '

Maker = Callable[[random.Random], Any]


def pipeline_text(estimator: str, privatizer: str, encoder: str = "") -> str:
    source = "" if "input" in privatizer else f'input = "{"code" if encoder else "x"}", '
    lines = [
        'name = "vectors"',
        f'operators.code = {{ input = "x", {encoder} }}' if encoder else "",
        f'operators.report = {{ type = "privatizer", {source}{privatizer} }}',
        f'operators.fit = {{ type = "{estimator}", input = "report" }}',
    ]
    return "\n".join(filter(None, lines))


def cases() -> Iterator[tuple[str, Maker]]:
    def number(draw: random.Random) -> float:
        return round(draw.uniform(-1, 6), 2)

    yield pipeline_text("proportion", "epsilon = 1.0"), lambda draw: draw.random() < 0.5
    keys = f"epsilon = 0.5, categories = {json.dumps(list('abcdefgh'))}"
    yield pipeline_text("histogram", keys), lambda draw: draw.choice("adhxy")
    for name, epsilon in (("square_wave", 4), ("laplace", 0.5), ("exponential", 6)):
        keys = f'epsilon = {epsilon}, range = [0, 5], mechanism = "{name}"'
        yield pipeline_text("mean", keys), number
    for name, epsilon in (("sampled_bits", 5), ("sampled_waves", 9), ("hypercube", 1)):
        keys = f'{VECTOR}epsilon = {epsilon}, range = [0, 5], mechanism = "{name}"'
        yield pipeline_text("mean", keys), number
    yield pipeline_text("mean", f"{VECTOR}epsilon = 3, norm = 6"), number
    yield (
        pipeline_text("density", "epsilon = 2", 'type = "series", range = [0, 5], terms = 6'),
        number,
    )
    families = {
        "gaussian": ", scale = 1",
        "gaussian_scale": ", location = 2",
        "quantile": ", q = 0.9",
    }
    for family, needs in (families | {"exponential": "", "poisson": ""}).items():
        keys = f'type = "score_binarizer", family = "{family}"{needs}, parameter_range = [0.2, 8]'
        estimator = "quantile" if family == "quantile" else "private_mle"
        yield pipeline_text(estimator, "epsilon = 2", keys), number
    for loss in ("squared", "huber", "logistic"):
        keys = f'type = "optimizer", loss = "{loss}"'
        yield model_text(keys, "gradient", "bit" if loss == "logistic" else "y"), number
    keys = ', covariates = "covariates.csv", functional = [{ a = 1 }, { b = 1 }], pilot_share = 0.4'
    yield model_text('type = "one_step"', "influence", "bit", keys), number
    keys = f'epsilon = 1, categories = {json.dumps(list("abcdefghijkl"))}, mechanism = "projective"'
    yield pipeline_text("histogram", keys), lambda draw: draw.choice("adhlx")
    terms = ["a", "the", "naïveté", "👍🏽", "日本語", "overflowing"]
    yield pipeline_text("top_terms", "epsilon = 3, text = 7"), lambda draw: draw.choice(terms)
    yield pipeline_text("distribution", "epsilon = 3", 'type = "bins", edges = [0, 1, 2.5]'), number
    lines = [
        'name = "vectors"',
        'operators.size = { type = "bins", input = "x", edges = [1, 3] }',
        'operators.kind = { type = "one_hot", input = "y", categories = [1, 2] }',
        'operators.code = { type = "cross", inputs = ["size", "kind", "bit"] }',
        'operators.report = { type = "privatizer", input = "code", epsilon = 3 }',
        'operators.fit = { type = "crosstab", input = "report" }',
    ]
    yield "\n".join(lines), lambda draw: draw.randrange(5)


def spelling_cases() -> Iterator[tuple[str, Maker]]:
    """Texts that look the same, and texts that just fit or do not. Each is taken in turn."""
    alike = ["❤\ufe0f", "\uff21\uff22", "\ufb01n", "a\xa0b\u200b", "\uff76\uff9e", "\uff17.0"]
    folded = ["İzmir", "\u0131ş\u0131k", "GROẞ", "ΟΔΌΣ", "\u13a0", "\u2121"]
    fitting = ["sixsix", "seven77", "eight888", "日本語", "日本a", "123456é"]
    listed = json.dumps(["izmir", "IŞIK", "gross", "οδός", "\uab70", "tel"], ensure_ascii=False)
    raised = ["10²", "2⁵", "1½", "H₂O", "\uff12ⁿ", "⅓"]
    kinds = {"alike": alike, "folded": folded, "fitting": fitting, "raised": raised}
    for name, texts in kinds.items():
        keys = f"\ninput.ignore_case = {json.dumps(texts is folded)}  # {name}"
        yield (
            pipeline_text("top_terms", "epsilon = 12, text = 7") + keys,
            partial(next, iter(texts)),
        )
    pipeline = pipeline_text("histogram", f"epsilon = 12, categories = {listed}")
    yield f"{pipeline}\ninput.ignore_case = true", partial(next, iter(folded))
    unseen = ["", "\u200b", "\ufeff", "\u200e ", "a\ufeff", "a\x85"]
    keys = 'epsilon = 12, text = 7, missing = "hide"'
    yield pipeline_text("top_terms", keys), partial(next, iter(unseen))


def hiding_cases() -> Iterator[tuple[str, Maker]]:
    """Each case that can have missing = "hide", with about half of its events incomplete."""
    for text, make in cases():
        hiding = text.replace('"privatizer",', '"privatizer", missing = "hide",')
        with suppress(PipelineError):
            chance = 1 - 0.5 ** (1 / len(parse_pipeline(hiding).fields))
            yield hiding, partial(sometimes_missing, make, chance)


def sometimes_missing(make: Maker, chance: float, draw: random.Random) -> Any:
    return None if draw.random() < chance else make(draw)


def model_text(estimator: str, encoder: str, target: str, keys: str = "") -> str:
    rows = f'features = ["a", "b"], target = "{target}", ranges = [-2, 5]'
    lines = [
        'name = "vectors"',
        f'operators.code = {{ type = "{encoder}", {rows}{keys} }}',
        'operators.report = { type = "privatizer", input = "code", epsilon = 3 }',
        f'operators.fit = {{ {estimator}, input = "report" }}',
    ]
    return "\n".join(lines)


def plan(pipeline: Pipeline, draw: random.Random) -> list[int]:
    match pipeline.operators.get("code"):
        case Gradient():
            return [0, *(2**47 + draw.randrange(-(2**32), 2**32) for _ in range(3))]
        case Influence():
            return [2**23 + draw.randrange(-(2**17), 2**17) for _ in range(6)]
        case ScoreBinarizer():
            return [draw.getrandbits(48) for _ in range(draw.choice([1, 3]))]
    return []


def example(pipeline: Pipeline, make: Maker, draw: random.Random) -> dict[str, Any]:
    privatizer, used = pipeline.privatizers["report"], []

    def words(width: int) -> np.ndarray:
        used.extend(draw.getrandbits(64) for _ in range(width))
        return np.array([used[-width:]], np.uint64)

    event = {
        field.name: draw.random() < 0.5 if field.name == "bit" else make(draw)
        for field in pipeline.fields
    }
    centres = plan(pipeline, draw)
    context = Context(Draws(words), tuple(centres))
    column = evaluate(privatizer, columns_of(pipeline.fields, event), context)
    report = {
        "settings": pipeline.fingerprints.reports["report"],
        "value": [*map(int, column.values[0])],
    }
    report |= {"centre": int(column.centres[0])} if column.centres is not None else {}
    return {"event": event, "centres": centres, "words": [*map(str, used)], "report": report}


def vectors() -> Iterator[dict[str, Any]]:
    for text, make in (*cases(), *hiding_cases(), *spelling_cases()):
        pipeline, draw = parse_pipeline(text), random.Random(text)
        yield {
            "pipeline": text,
            "privatizer": manifest(pipeline)["privatizers"]["report"],
            "examples": [example(pipeline, make, draw) for _ in range(REPORTS_EACH)],
        }


if __name__ == "__main__":
    for vector in vectors():
        print(json.dumps(vector, separators=(",", ":")))
