"""What an attempt does in each of its steps."""

from haulout.api.host import Step
from haulout.plan.disruption.steps import attempts, draining, soak, verify

PLANNED_REBOOT_STEPS = {
    Step.DRAINING: draining.draining,
    Step.GRANTED: draining.granted,
    Step.REBOOTING: verify.rebooting,
    Step.SOAKING: soak.soaking,
    Step.GIVING_BACK: attempts.giving_back,
}
