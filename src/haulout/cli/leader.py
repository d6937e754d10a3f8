"""Whether a controller is running. Without one, a pool's status is only what was last written."""

import asyncio
from datetime import UTC, datetime, timedelta

from haulout.api.external.core import Lease
from haulout.kube.interface import Api, ApiError
from haulout.operations.uninstall import leader_leases
from haulout.plan.core.snapshot import Input, Settings
from haulout.runtime.inputs import read_until_settled

NOT_RUNNING = "no controller is running, so the status may be out of date; `haulout check` tells why"
RENEWAL_SHARE = 0.3
"""Whatever its flags, a leader renews its Lease within this share of the Lease's duration."""
_LOOKS = 5


def renewal_seconds(lease: Lease) -> float:
    return RENEWAL_SHARE * (lease.spec.lease_duration_seconds or 0)


async def leader_problem(api: Api) -> str:
    """Empty if a controller leads."""
    try:
        first = await _leases(api)
        if first.error:
            return f"cannot tell whether a controller is running: {first.error}"
        held = [lease for lease in first if lease.spec.holder_identity]
        if any(map(_is_fresh, held)):
            return ""
        # Its clock or ours may be wrong, but a renewal shows in any case.
        for _ in range(_LOOKS if held else 0):
            await asyncio.sleep(max(map(renewal_seconds, held)) / _LOOKS)
            later = (await _leases(api)).items
            if any(
                each.key in later and later[each.key].spec.renew_time != each.spec.renew_time for each in held
            ):
                return ""
    except ApiError as error:
        return f"cannot tell whether a controller is running: {error}"
    return NOT_RUNNING


async def _leases(api: Api) -> Input[Lease]:
    return (await read_until_settled(api, leader_leases, Settings()))[0]


def _is_fresh(lease: Lease) -> bool:
    renewed, interval = lease.spec.renewed_at, timedelta(seconds=renewal_seconds(lease))
    return renewed is not None and abs(datetime.now(UTC) - renewed) <= interval
