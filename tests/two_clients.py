"""Runs one person's history through the Python client and the JavaScript client."""

import json
import re
import subprocess
from datetime import datetime, timedelta
from unittest.mock import patch

from hushstream.stream.client import Budget, Client
from hushstream.stream.client.manifest import manifest
from hushstream.stream.errors import HushstreamError
from support import ROOT


def in_node(script, request):
    command = ["node", ROOT / "tests" / script]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def in_both(pipeline, steps, ledger=None, **options):
    """What each step gave in both: an envelope, None, or the start of an error's message.

    A step is a time, and an event or else None for a call of `due`.
    """
    request = {"manifest": manifest(pipeline), "options": options, "ledger": ledger, "steps": steps}
    theirs = in_node("history.mjs", request)
    ours = _in_python(pipeline, steps, ledger := dict(ledger or {}), **options)
    made = [_comparable(own, pipeline.input.time) for own in ours]
    assert [_comparable(own, pipeline.input.time) for own in theirs["made"]] == made
    if pipeline.limit.reports:
        ledger |= ledger.get("limits", {}).get(pipeline.name, {})
        for key in "sent", "epsilons", "counted", "closed", "secret", "paid":
            is_drawn = pipeline.limit.at_end and key in ("counted", "closed")
            assert is_drawn or (theirs["ledger"].get(key) or None) == (ledger.get(key) or None)
    return made


def _in_python(pipeline, steps, ledger, expose=(), budget=None):
    if budget:
        period = timedelta(seconds=budget["seconds"]) if "seconds" in budget else None
        budget = Budget(budget.get("reports"), period, budget.get("epsilon"))
    made = []
    for time, event in steps:
        with patch("time.time", lambda time=time: time):
            try:
                client = Client(pipeline, expose=expose, budget=budget)
                line = client.due(ledger) if event is None else client.report(event, ledger)
                made.append(json.loads(line or "null"))
            except (HushstreamError, ValueError) as error:
                made.append(str(error))
    return made


def _comparable(made, time_field):
    """Without what is random, or is worded for one language."""
    if isinstance(made, str):
        return re.split(r";| is not | is below|'s epsilon", made.removeprefix("hushstream: "))[0]
    if made and time_field in (exposed := made.get("exposed", {})):
        exposed[time_field] = datetime.fromisoformat(exposed[time_field]).timestamp()
    return made and made | {key: "random" for key in ("id", "cohort") if key in made}
