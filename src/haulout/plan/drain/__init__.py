"""Empties a node: which pods leave now, which stay, and why it is not done yet."""

from haulout.plan.drain.budgets import never_allowing
from haulout.plan.drain.lookahead import Forecast, forecast
from haulout.plan.drain.order import DrainOrder
from haulout.plan.drain.planner import Drain, hopeless, is_held, plan_drain
from haulout.plan.drain.rules import rule_problem

__all__ = [
    "Drain",
    "DrainOrder",
    "Forecast",
    "forecast",
    "hopeless",
    "is_held",
    "never_allowing",
    "plan_drain",
    "rule_problem",
]
