"""The manifest: all that a client in another language needs to know of a pipeline."""

import json
from typing import Any

from hushstream.operators.contract import Field, Transform

from ..decoding.debezium import refuse_bare_times
from ..engine.plans import first_plans, refuse_shared_gradients
from ..engine.promise import promise_to_a_person
from ..pipeline import Pipeline
from .events import time_field

MANIFEST_VERSION = 2
SAMPLING_VERSION = 3  # So that a client that would answer every question refuses the manifest.
OPTIONAL_KEYS = ("categories", "length", "ignore_case", "longest", "database_zone")


def manifest(pipeline: Pipeline) -> dict[str, Any]:
    def source(own: Field | Transform) -> dict[str, Any]:
        if isinstance(own, Transform):
            kind = pipeline.settings[pipeline.names[own]].__struct_config__.tag
            return {"type": kind, **own.manifest(), "inputs": list(map(source, own.inputs))}
        optional = {key: getattr(own, key) for key in OPTIONAL_KEYS}
        default = {} if own.default is None else {"default": own.default}
        given = {key: value for key, value in optional.items() if value}
        clock = {"clock": own.clock} if own.kind == "time" else {}
        return {"type": "field", "name": own.name, "kind": own.kind, **given, **default, **clock}

    refuse_shared_gradients(pipeline)
    refuse_bare_times(pipeline)
    limit, where, steps = pipeline.limit, pipeline.slicing.filter, pipeline.time_steps
    wanted = [source(field) | {"values": values} for field, values in where.accepted.items()]
    plans, sampling = first_plans(pipeline), pipeline.sampling
    privatizers = {
        name: {
            "settings": pipeline.fingerprints.reports[name],
            "epsilon": privatizer.epsilon,
            "mechanism": privatizer.mechanism.name,
            "size": privatizer.mechanism.size,
            **privatizer.mechanism.parameters(),
            # As text, since many JSON parsers would round them.
            **json.loads(json.dumps(privatizer.mechanism.thresholds()), parse_int=str),
            **({"centres": plans[name]} if name in plans else {}),
            **privatizer.manifest(),
            "inputs": list(map(source, privatizer.inputs)),
        }
        for name, privatizer in pipeline.privatizers.items()
    }
    return {
        "hushstream_manifest": SAMPLING_VERSION if sampling.is_active else MANIFEST_VERSION,
        "pipeline": pipeline.name,
        "epsilon_per_event": pipeline.epsilon_per_event,
        "promise": promise_to_a_person(pipeline) if privatizers else None,
        "sensitive": pipeline.boundary.sensitive,
        "exposed": pipeline.boundary.exposed,
        "exposed_fields": list(map(source, pipeline.exposed_fields)),
        "group_by": [field.name for field in pipeline.slicing.groups.fields],
        "cohorts": pipeline.has_cohorts,
        "limit": {"settings": limit.fingerprint, "stated": limit.is_stated, **limit.manifest()},
        "where": {"settings": where.fingerprint, "fields": wanted} if wanted else None,
        "window": steps and steps.manifest(),
        "time": (time := time_field(pipeline)) and source(time),
        "privatizers": privatizers,
        **({"subsets": sampling.subsets} if sampling.is_active else {}),
    }
