"""Chooses where a search's jobs run."""

from shmtune.engine.cards.runner import CardRunner
from shmtune.engine.local import LocalRunner
from shmtune.engine.plan import Plan
from shmtune.engine.planning import make_plan
from shmtune.engine.runner import Charge, Runner
from shmtune.shortcuts.contract import Choice


def plan_for(charge: Charge, choice: Choice) -> Plan:
    """Starts nothing."""
    if site := charge.options.site:
        return site.plan(charge, choice)
    return make_plan(charge.grouper, choice, len(charge.splits), charge.options, charge.limit)


def open_runner(charge: Charge, plan: Plan) -> Runner:
    if site := charge.options.site:
        return site.runner(charge, plan)
    return CardRunner(charge, plan) if plan.gpu_slots else LocalRunner(charge, plan)
