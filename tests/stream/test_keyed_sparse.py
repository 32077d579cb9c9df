"""A sparse fit is one model, however its topic is keyed and however many workers read it."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from river.datasets import Shuttle

from experiments import sparse_workers
from experiments.fleet import create_topic
from hushstream.stream import Results, Run, load_pipeline, parse_pipeline, predict
from hushstream.stream.state.snapshots import header_key, read_header
from workers import step_until

NAMES = [f"f{n}" for n in range(1, 10)]
FIT = f"""
    [operators.ids]
    type = "hashed"
    inputs = {NAMES}
    bits = 16
    [operators.fit]
    type = "optimizer"
    loss = "logistic"
    target = "y"
    features = ["ids"]
"""
PIPELINE = parse_pipeline(f'name = "test"\n{FIT}')


@cache
def shuttle():
    return pd.DataFrame([{**x, "y": y} for x, y in Shuttle().take(25_000)])


@cache
def allowed_loss():
    train, test = sparse_workers.held_out(shuttle())
    (run := Run(PIPELINE)).update(train)
    alone = sparse_workers.loss_on(test, PIPELINE, run.results())
    assert alone < 0.006
    return max(1.02 * alone, alone + 0.002)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("workers", [1, 2, pytest.param(6, marks=pytest.mark.slow)])
def test_keyed_partitions_predict_as_well_as_one(workers):
    assert sparse_workers.held_out_loss(PIPELINE, shuttle(), "f1", 6, workers) < allowed_loss()


def test_the_loss_of_several_partitions_is_that_of_the_model_that_is_served():
    run, rows, losses = Run(PIPELINE), shuttle()[:160], []
    run.update(rows[:100])  # No fit is served before then.
    earlier = 100 * run.results().of("fit").convergence.loss
    for at, number in enumerate(sparse_workers.partitions_of(rows.f1[100:], 3).tolist(), 100):
        chance = predict(PIPELINE, run.results(), rows[at : at + 1])["fit"][0]
        losses.append(-np.log(chance if rows.y[at] else 1 - chance))
        run.update(rows[at : at + 1], partition=number)
    later = 160 * run.results().of("fit").convergence.loss - earlier
    assert later == pytest.approx(sum(losses), rel=1e-5)


def test_six_workers_in_a_backlog_do_not_correct_the_same_error_six_times():
    """Features that go together magnify a step, and a half-life keeps the steps long."""
    text = FIT.replace('"logistic"', '"squared"\nhalf_life = "2h"').replace("16", "12")
    pipeline = parse_pipeline(f'name = "test"\ninput.time = "t"\n{text}')
    workers, random, size = sparse_workers.Workers(pipeline, 6), np.random.default_rng(0), 6000
    for hour in range(12):
        rows = pd.DataFrame(random.integers(2, size=(size, len(NAMES))), columns=NAMES)
        truth = rows.f1 - rows.f2
        rows = rows.assign(y=truth + random.normal(size=size), t=1.7e9 + 3600 * hour)
        workers.learn(rows, np.arange(size) % 6)
    errors = predict(pipeline, workers.results(), rows)["fit"] - truth
    assert np.mean(errors**2) < 0.02  # Of the noise's variance, so the loss is within 2%.


@pytest.mark.slow
@pytest.mark.parametrize("kills", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_two_workers_learn_one_model_from_a_backlog_and_count_it_exactly(topic, start, kills):
    create_topic(topic.broker, name := f"{topic.name}six", 6)
    topic.name, (train, test) = name, sparse_workers.held_out(shuttle())
    path = topic.pipeline(text=FIT, commit_seconds=1)
    pair = [start(path), start(path)]

    def have_three_each():
        return all(w.owned and len(w.owned.offsets) == 3 for w in pair)

    def learned():
        return sum(sum(w.owned.offsets.values()) for w in pair if w.owned)

    step_until(have_three_each, *pair)
    numbers = sparse_workers.partitions_of(train.f1, 6)
    with topic.producer() as sender:
        for row, number in zip(train.to_dict("records"), numbers.tolist(), strict=True):
            sender.send(name, json.dumps(row).encode(), partition=number)
        sender.flush()
    for kill in range(kills):
        step_until(lambda kill=kill: learned() > 3000 * (kill + 1), *pair)
        step_until(lambda: pair[0].consume() or pair[0].owned.has_moved, pair[1])
        pair.pop(0).close()  # With events that it has learned and not committed.
        pair.append(start(path))
        step_until(have_three_each, *pair)
    step_until(lambda: all(w.status.results.events >= len(train) for w in pair), *pair)
    one, other = (Results.from_json(w.status.lazy.whole().to_json()) for w in pair)
    assert [part.offset for part in one.partitions] == np.bincount(numbers).tolist()
    assert (one.events, one.of("fit").n) == (len(train), len(train))
    assert one.of("fit") == other.of("fit")
    headers = (r for r in topic.read(f"hushstream.{name}.state") if r.key == header_key(0))
    commits = {read_header({r.key: r.value}, 0).counts.parsed for r in headers}
    assert len(commits) > 8  # Rounds that grow by a quarter make about 20, and the clock 2 or 3.
    assert sparse_workers.loss_on(test, load_pipeline(path), one) < allowed_loss()
