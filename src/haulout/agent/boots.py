"""What a new boot means for the claim and the files, and cleaning up after one that went wrong."""

import structlog
from msgspec.structs import replace

from haulout.agent import files
from haulout.agent.drivers.base import Driver, Fallback
from haulout.agent.failures import presentable
from haulout.agent.filesystem import FileSystem
from haulout.agent.record import Phase, Record, State

log = structlog.get_logger()


async def notice_boot(record: Record[State], driver: Driver, disk: FileSystem) -> None:
    """Draws every conclusion in one write, so that a crash leaves all of them or none."""
    state, boot, booted = record.value, driver.facts.boot, driver.facts.booted
    claim = state.claim
    revert = await driver.confirm_boot()
    goal = claim.goal if claim and claim.may_end(state.boot) else None
    arrived = goal is not None and goal.release.matches(booted)
    failed = goal.release if goal and not arrived else None
    in_effect, strays, explanation = state.files, state.strays, ""
    move = state.move
    if arrived and claim and claim.files is not None:
        if lost := files.differences(disk, claim.files, in_effect):
            explanation = revert or f"The host did not boot with the wanted content of {', '.join(lost)}"
        else:
            in_effect, strays = claim.files, None
    elif move and move.target.matches(state.booted) and move.origin.matches(booted):
        # The old /etc is back. Unless its shutdown was clean, it has the files written for the update.
        failed = move.target
        in_effect, strays = move.before, (*(strays or ()), *in_effect, *move.after)
        move = replace(move, after=state.files)
    elif move and move.target.matches(booted) and not move.target.matches(state.booted):
        # Somebody has returned to the target, and perhaps to its /etc.
        if not files.differences(disk, move.after, in_effect):
            in_effect = move.after
        move = replace(move, before=state.files)
    if state.staged and state.staged.matches(driver.facts.armed) and not state.staged.matches(booted):
        # An unplanned reboot came before the lock, and the boot loader would try the image again.
        failed = failed or state.staged
    never_booted = False
    if failed:
        explanation, never_booted = Fallback(revert) if revert else await driver.explain(failed)
        log.warning("fell back", release=failed.id, explanation=presentable(explanation))
    if claim:
        concerned = explanation and claim.goal and claim.phase is not Phase.RENOUNCED
        explanation = presentable(explanation) if concerned else claim.explanation
        reverted = bool(revert) if concerned else claim.reverted
        if goal:
            claim = replace(claim, never_booted=never_booted and not arrived)
        claim = replace(
            claim, files=None, boots_since=claim.boots_since + 1, explanation=explanation, reverted=reverted
        )
    discarded = state.staged if state.staged and not state.staged.matches(booted) else None
    record.update(
        boot=boot,
        booted=booted,
        claim=claim,
        claimed=(),
        spent=claim.grant.desired if claim and goal else state.spent,
        rejected=failed or state.rejected or discarded,
        files=in_effect,
        strays=strays,
        unwanted_files=strays is not None and bool(files.differences(disk, in_effect, strays)),
        move=move,
        modified=tuple(files.differences(disk, in_effect)),
    )
    log.info("new boot", boot=boot, release=booted and booted.id)


async def reject_failed_release(record: Record[State], driver: Driver) -> None:
    if record.value.rejected and await driver.reject(record.value.rejected):
        record.update(rejected=None)


def put_files_back(record: Record[State], disk: FileSystem) -> None:
    state = record.value
    if state.strays is not None:
        files.apply(disk, state.files, state.strays)
        record.update(strays=None, modified=())
