"""Every reason to take a host out of service. A new one is a Cause in the API, and one Method here."""

from haulout.api.host import Cause
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.methods.maintenance import MAINTENANCE
from haulout.plan.disruption.methods.packages import PACKAGE_UPDATE
from haulout.plan.disruption.methods.reboot import REBOOT
from haulout.plan.disruption.methods.repair import REPAIR
from haulout.plan.disruption.methods.rollback import ROLLBACK
from haulout.plan.disruption.methods.update import UPDATE

_BY_CAUSE = {
    method.cause: method for method in (REPAIR, ROLLBACK, MAINTENANCE, UPDATE, PACKAGE_UPDATE, REBOOT)
}

METHODS: dict[Cause, Method] = {cause: _BY_CAUSE[cause] for cause in Cause}
"""The most urgent first. A cause without a method fails here, when the program starts."""
