"""The results as Prometheus metrics. The pipeline file alone decides which series exist."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from datetime import datetime

from msgspec import UNSET, UnsetType
from msgspec.structs import replace
from prometheus_client import Metric
from prometheus_client.registry import Collector

from hushstream.operators.codes import SkipCause, Status, WarningCode
from hushstream.operators.display import settings_text
from hushstream.operators.durations import parse_duration
from hushstream.operators.estimators.differences import Difference
from hushstream.operators.findings import LONGEST_LIST, Estimate
from hushstream.operators.optimizers.serving.prediction_intervals import reaches

from ..decoding.batch import Fault, Reason
from ..engine.results import Result, Results
from ..pipeline import Pipeline
from .status import LiveStatus
from .unused_events import unusable_past_where

HELP = {
    "events_total": "Messages or rows read.",
    "rejected_total": "Messages or rows that could not be parsed.",
    "filtered_total": "Events outside [input] where, or past their person's limit.",
    "expired_total": "Events outside the windows kept.",
    "out_of_window_total": "Events that came past their grace, or too old or new to be shown.",
    "unpublished_total": "Records that were left out of an output topic.",
    "lost_total": "Messages that Kafka deleted before they were read.",
    "where_drops_all": "1 while [input] where drops every event, far beyond its usual share.",
    "repeats_total": "Envelopes whose id had come before.",
    "unknown_reports_total": "Reports from privatizers that the pipeline lacks.",
    "estimator_info": "Always 1. An estimator's type, its shape, and the method to rely on.",
    "window_start_timestamp_seconds": "When the window starts.",
    "window_end_timestamp_seconds": "When the window ends.",
    "window_final": "1 once the window can no longer change.",
    "collecting_windows": "Under a crowd, the windows that show only a count until they are final.",
    "collecting_people": "The people so far in the oldest of those windows.",
    "collecting_until_timestamp_seconds": "When the grace of the oldest of those windows ends.",
    "status": "Always 1. Its label says whether the answer can be trusted.",
    "warning": "1 for each warning that the result has, and absent for the others.",
    "used_events": "Events that the result rests on.",
    "last_change_event": "About the event at which the stream last changed.",
    "last_change_timestamp_seconds": "About when the stream last changed.",
    "last_window_change_timestamp_seconds": "The start of the newest window marked `changed`.",
    "drift": "1 while the stream is seen to have changed.",
    "dependent": "1 while events are seen to depend on each other.",
    "baseline_info": "Always 1. Its labels name a group and its baseline.",
    "difference": "The group's estimate less its baseline's.",
    "difference_lower": "The lower end of the difference's 95% interval.",
    "difference_upper": "The upper end of the difference's 95% interval.",
    "difference_verdict": "1 if the group is above its baseline, -1 if below, 0 if undecided.",
    "nonzero_weights": "How many of a sparse fit's weights are not 0.",
    "detection_limit": "About the least share with which a term is found.",
    "answered_share": "The estimated share who answered, where the privatizer hides who did.",
    "design_effect": "How many times the variance exceeds that of independent events.",
    "outlier": "1 while a few events decide an estimate or a verdict.",
    "unsettled": "1 while newton cannot vouch for its fit.",
    "skipped_total": "Parsed events that an operator could not use.",
    "skipped_by_cause": "The same by cause, in the windows kept. Wild events may be taken back.",
    "unusable_reports_total": "Envelopes in which a privatizer's report could not be used.",
    "estimate": "The current estimate.",
    "estimate_lower": "Lower end of the 95% interval.",
    "estimate_upper": "Upper end of the 95% interval.",
    "estimate_stderr": "Standard error of the estimate.",
    "spline_effect": "A spline's effect at a knot, less that at its first.",
    "spline_effect_lower": "Lower end of the effect's 95% interval.",
    "spline_effect_upper": "Upper end of the effect's 95% interval.",
    "loss": "Mean loss of predictions made before learning.",
    "chosen": "A setting of a race's leader. A length of time is in seconds, and none is +Inf.",
    "race_leader": "Always 1. Its label names the candidate that is shown and served.",
    "race_loss": "Recent mean loss of a candidate's predictions, made before learning.",
    "prediction_lower": "Lower end of the interval of this prediction, or to be added to any.",
    "prediction_upper": "Upper end of the interval of this prediction, or to be added to any.",
    "distance_to_newton": "Largest gap from newton's estimate, in its standard errors.",
    "constraint_active": "1 while the method rests on the constraint.",
    "constraint_binding": "1 once the data show that the constraint binds.",
    "constraint_verdict": "1 if the constraint is binding, -1 if slack, 0 if undecided.",
    "constraint_multiplier": "Mean loss gained per unit that the constraint is relaxed.",
    "active_set_changes_total": "Times that the set of active constraints has changed.",
    "active_set_stable_events": "Events since the set of active constraints last changed.",
    "privacy_epsilon": "Epsilon that a privatizer spends on each event that it is asked of.",
    "privacy_asked_share": "The share of envelopes that answer a privatizer.",
    "privacy_epsilon_per_event": "The most epsilon that one envelope costs.",
    "privacy_epsilon_per_person": "Epsilon for all that one person sends in a period.",
    "privacy_crowd": "The fewest people from whom a result is shown.",
    "privacy_epsilon_for_readers": "Under a crowd, the most epsilon that readers of results get.",
    "privacy_promise_to_readers": "Always 1. Its label states the promise against readers.",
    "epsilon_for_readers": "Under a crowd, the epsilon that readers get of one result's people.",
    "privacy_promise": "Always 1. Its labels state the promise, and what the estimates are about.",
    "privacy_outside_limit": "Events in the results that were not under the limit for a person.",
    "privacy_holds": "0 after seeded noise, resampled rows, or three versions of a report.",
    "privacy_report_versions": "The most differently noised versions of any one report.",
    "consumer_lag": "Offsets between the end of a partition and its part in the results.",
    "last_commit_timestamp_seconds": "When a partition was last committed.",
    "ready": "0 while the state loads, or nothing can be committed.",
}

VERDICTS = {"higher": 1, "lower": -1, "binding": 1, "slack": -1, "undecided": 0}
KEPT_OUT = SkipCause.NO_PERSON, SkipCause.WRONG_PARTITION, SkipCause.OLD_PERIOD

Sample = tuple[str, dict[str, str], float | None]


class _Samples(Collector):
    def __init__(self, status: LiveStatus) -> None:
        self.status = status

    def collect(self) -> Iterator[Metric]:
        metrics: dict[str, Metric] = {}
        for name, labels, value in self.samples():
            if value is None:
                continue
            if name not in metrics:
                family = name.removesuffix("_total")
                kind = "gauge" if family == name else "counter"
                metrics[name] = Metric(f"hushstream_{family}", HELP[name], kind)
            labels = {"pipeline": self.status.pipeline.name, **labels}
            metrics[name].add_sample(f"hushstream_{name}", labels, float(value))
        yield from metrics.values()

    @abstractmethod
    def samples(self) -> Iterator[Sample]: ...


class WorkerCollector(_Samples):
    """The Prometheus metrics of a worker's health, which may change while the results do not."""

    def samples(self) -> Iterator[Sample]:
        status = self.status
        if status.is_worker:
            yield "ready", {}, status.unreadiness is None
        lags, times = status.lag, status.commit_times
        for partition in sorted(lags or times):  # Until it knows which partitions still exist.
            labels = {"partition": str(partition)}
            yield "consumer_lag", labels, lags.get(partition)
            yield "last_commit_timestamp_seconds", labels, times.get(partition)


class ResultsCollector(_Samples):
    """The Prometheus metrics of the latest results."""

    def samples(self) -> Iterator[Sample]:
        results = (lazy := self.status.lazy).results
        yield "events_total", {}, results.events
        for reason in Reason:
            yield "rejected_total", {"reason": reason}, results.rejected_by_reason.get(reason, 0)
        yield "privacy_holds", {}, (privacy := results.privacy).holds
        if privacy.promise:
            words = {"per": privacy.per, "promise": privacy.promise, "estimand": privacy.estimand}
            yield "privacy_promise", words, 1
            period = {"period": privacy.period or "ever"}
            yield "privacy_epsilon_per_person", period, privacy.epsilon_per_person
            yield "privacy_outside_limit", {}, privacy.outside_limit
        if privacy.promise_to_readers:
            yield "privacy_promise_to_readers", {"promise": privacy.promise_to_readers}, 1
            yield "privacy_crowd", {}, _given(privacy.crowd)
            terms = {"crowd": str(privacy.crowd), "delta": f"{privacy.delta:g}"}
            yield "privacy_epsilon_for_readers", terms, _given(privacy.epsilon_for_readers)
        yield "privacy_report_versions", {}, results.privacy.versions
        yield "privacy_epsilon_per_event", {}, privacy.epsilon_per_event or None
        shares = self.status.pipeline.sampling.shares
        for privatizer, epsilon in self.status.pipeline.epsilons.items():
            yield "privacy_epsilon", {"operator": privatizer}, epsilon
            yield "privacy_asked_share", {"operator": privatizer}, shares[privatizer]
            faults = results.unusable_reports.get(privatizer, {})
            for fault in Fault:
                labels = {"operator": privatizer, "reason": fault.cause}
                yield "unusable_reports_total", labels, faults.get(fault.cause, 0)
        yield "repeats_total", {}, results.repeats
        yield "unknown_reports_total", {}, results.privacy.unknown_reports
        yield "filtered_total", {}, results.filtered
        yield "where_drops_all", {}, self.status.dropped_run.is_suspect
        yield "expired_total", {}, results.expired
        yield "out_of_window_total", {}, results.out_of_window
        yield "unpublished_total", {}, sum(part.unpublished for part in results.partitions)
        yield "lost_total", {}, sum(part.lost for part in results.partitions)
        for operator, skipped in _skips(self.status.pipeline, results).items():
            yield "skipped_total", {"operator": operator}, skipped
            causes = results.skip_causes(operator)
            for cause in SkipCause:
                labels = {"operator": operator, "cause": cause}
                yield "skipped_by_cause", labels, causes.get(cause, 0)
        yield from _estimator_samples(self.status.pipeline, results)
        yield from _window_change_samples(results)
        windows = results.latest_windows()
        for window, word in windows.items():
            yield "window_start_timestamp_seconds", {"window": word}, _seconds(window.start)
            yield "window_end_timestamp_seconds", {"window": word}, _seconds(window.end)
            yield "window_final", {"window": word}, window.final
        yield from _collecting_samples(self.status.pipeline, results)
        latest = [own for own in results.results if not windows or own.window in windows]
        yield from _baseline_samples(self.status.pipeline, latest)
        for result in latest:
            # Prediction intervals need the served model, and every group's would make it slow.
            own = result.without_model() if result.group else lazy.with_model(result)
            yield from _result_samples(own)


def _skips(pipeline: Pipeline, results: Results) -> dict[str, int]:
    """Each estimator's skips: by cause under windows, lest the counter fall as they expire."""
    if not pipeline.slicing.windows:
        earlier = results.earlier_events()  # They would look like a burst of faults.
        return {name: skips - earlier[name] for name, (_, skips) in results.usage().items()}
    if pipeline.crowd:  # Whatever is skipped for a fault is kept from every window.
        placeless = {own.operator: own.skipped for own in results.results if not own.window}
        return dict.fromkeys(pipeline.estimators, 0) | placeless
    # What the limit for a person keeps out is in no window, and so never expires.
    kept_out = {
        result.operator: sum(result.skipped_by_cause.get(cause, 0) for cause in KEPT_OUT)
        for result in results.results
        if not result.window
    }
    return {
        operator: kept_out.get(operator, 0)
        + max(
            unusable_past_where(pipeline, results).get(f.name, 0) * (f.kind != "token")
            for f in pipeline.needs(operator)
        )
        + sum(
            sum(faults.values())
            for privatizer, faults in results.unusable_reports.items()
            if pipeline.privatizers[privatizer] in estimator.inputs
        )
        for operator, estimator in pipeline.estimators.items()
    }


def _estimator_samples(pipeline: Pipeline, results: Results) -> Iterator[Sample]:
    methods = dict.fromkeys((result.operator, result.method) for result in results.results)
    for operator, estimator in pipeline.estimators.items():
        kind = str(pipeline.settings[operator].__struct_config__.tag)
        labels = {"operator": operator, "type": kind, "shape": estimator.spec.shape or "numbers"}
        if own := [method for name, method in methods if name == operator and method]:
            labels["method"] = "newton" if "newton" in own else own[0]
        yield "estimator_info", labels, 1


def _collecting_samples(pipeline: Pipeline, results: Results) -> Iterator[Sample]:
    """Under a crowd, what is yet to be shown. The oldest window will be next."""
    if not (pipeline.crowd and pipeline.slicing.windows):
        return
    people = {
        _seconds(own.window.end): own.n
        for own in results.results
        if own.window and own.status == Status.COLLECTING
    }
    yield "collecting_windows", {}, len(people)
    for end in sorted(people)[:1]:
        yield "collecting_people", {}, people[end]
        yield "collecting_until_timestamp_seconds", {}, end + pipeline.slicing.windows.grace


def _baseline_samples(pipeline: Pipeline, latest: list[Result]) -> Iterator[Sample]:
    """Not a label of the differences, so that their labels still match those of the estimates."""
    for group, result in {(*own.group.values(),): own for own in latest if own.differences}.items():
        values = pipeline.slicing.groups.baseline_of(group) or ()
        baseline = replace(result, group=dict(zip(result.group, values, strict=True)))
        yield "baseline_info", {"group": result.group_label, "baseline": baseline.group_label}, 1


def _window_change_samples(results: Results) -> Iterator[Sample]:
    """Of all the windows kept, as several may close between two scrapes."""
    changed = (own for own in results.results if WarningCode.CHANGED in own.warnings)
    newest = {(own.operator, own.group_label): own.window for own in changed if own.window}
    for (operator, group), window in newest.items():
        labels = {"operator": operator} | ({"group": group} if group else {})
        yield "last_window_change_timestamp_seconds", labels, _seconds(window.start)


def _result_samples(result: Result) -> Iterator[Sample]:
    window = result.window and ("closed" if result.window.closed else "open")
    named = {"method": result.method, "group": result.group_label, "window": window}
    labels = {"operator": result.operator} | {key: text for key, text in named.items() if text}
    yield from _trust_samples(result, labels)
    yield "detection_limit", labels, result.detection_limit or None
    yield "answered_share", labels, result.answered.value if result.answered else None
    yield "nonzero_weights", labels, _given(result.nonzero)
    yield "epsilon_for_readers", labels, _given(result.epsilon_for_readers)
    for parameter, estimate in result.tabulated(LONGEST_LIST):
        of_parameter = labels | {"parameter": parameter}
        yield from _with_interval("estimate", of_parameter, estimate)
        yield "estimate_stderr", of_parameter, estimate.stderr
        if difference := (result.differences or {}).get(parameter):
            yield from _with_interval("difference", of_parameter, difference)
            yield "difference_verdict", of_parameter, VERDICTS[difference.verdict]
    for spline, curve in (result.curves or {}).items():
        for knot, effect in zip(curve.knots, curve.effects, strict=True):
            of_knot = labels | {"spline": spline, "knot": str(knot).removesuffix(".0")}
            yield from _with_interval("spline_effect", of_knot, effect)
    for constraint in result.constraints or ():
        of_constraint = labels | {"constraint": constraint.name}
        yield "constraint_active", of_constraint, constraint.active
        yield "constraint_binding", of_constraint, constraint.verdict == "binding"
        yield "constraint_verdict", of_constraint, VERDICTS[constraint.verdict]
        yield "constraint_multiplier", of_constraint, constraint.multiplier
    yield from _race_samples(result, labels)
    for reach in reaches(result):
        prediction = "any" if reach.prediction is None else f"{reach.prediction:g}"
        of_prediction = labels | {"level": f"{reach.level:g}", "prediction": prediction}
        yield "prediction_lower", of_prediction, reach.lower
        yield "prediction_upper", of_prediction, reach.upper
    if convergence := result.convergence:
        yield "loss", labels, convergence.loss
        yield "distance_to_newton", labels, convergence.distance
        yield "active_set_changes_total", labels, convergence.active_set_changes
        yield "active_set_stable_events", labels, convergence.stable_events


def _race_samples(result: Result, labels: dict[str, str]) -> Iterator[Sample]:
    """A group has only its leader, as its candidates would multiply the series."""
    for setting, value in (result.chosen or {}).items():
        duration = parse_duration(value) if isinstance(value, str) else None
        number = duration.seconds if duration else math.inf if value is None else float(value)
        yield "chosen", labels | {"setting": setting}, number
    if result.chosen:
        yield "race_leader", labels | {"candidate": settings_text(result.chosen)}, 1
    for own in () if result.group else result.race or ():
        yield "race_loss", labels | {"candidate": settings_text(own.settings)}, own.loss


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _given(number: float | UnsetType | None) -> float | None:
    return None if number is UNSET else number


def _trust_samples(result: Result, labels: dict[str, str]) -> Iterator[Sample]:
    if result.status:
        yield "status", labels | {"status": result.status}, 1
    yield "used_events", labels, result.n
    yield "design_effect", labels, result.design_effect
    for warning in dict.fromkeys(result.warnings):
        yield "warning", labels | {"warning": warning}, 1
    of_fits = (WarningCode.OUTLIER, WarningCode.UNSETTLED) if result.convergence else ()
    for warning in WarningCode.DRIFT, WarningCode.DEPENDENT, *of_fits:
        yield warning, labels, warning in result.warnings
    for change in result.changes[-1:]:
        yield "last_change_event", labels, None if change.since else change.event
        if change.time:
            yield "last_change_timestamp_seconds", labels, _seconds(change.time)


def _with_interval(
    name: str, labels: dict[str, str], found: Estimate | Difference
) -> Iterator[Sample]:
    yield name, labels, found.value
    yield f"{name}_lower", labels, found.lower
    yield f"{name}_upper", labels, found.upper
