# SEAM: Planner.needs_whole_plan replaces this file.
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.naming import overlap


def needs_whole_plan(plan: Plan) -> bool:
    return plan.may_hide_collisions() or overlap(plan.paths_in_order())
