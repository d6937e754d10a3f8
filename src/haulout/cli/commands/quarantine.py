"""`haulout quarantine`."""

from functools import partial
from typing import Annotated

import typer
from msgspec.structs import replace

from haulout.api.policy import QuarantinedRelease
from haulout.api.state import HostRevision
from haulout.cli.connect import Context, Failure, Kubeconfig, run
from haulout.cli.fleet import CLUSTER_SECONDS, AllContexts, Clusters, ClusterTimeout
from haulout.cli.inventory import identified, read_inventory, release_from
from haulout.cli.output import Format, Output, count, show, show_json, warn
from haulout.cli.reason_events import record_events
from haulout.cli.signing import checked_reason, signer
from haulout.cli.views.quarantine import quarantine_json, render_quarantine
from haulout.kube.interface import Api, ApiError
from haulout.operations.answers import Answer
from haulout.operations.inventory import Match, pushed_in, rows
from haulout.operations.quarantine import (
    Done,
    Result,
    naming,
    new_quarantine,
    still_allowed,
    still_banned,
    unknown_kernel,
)
from haulout.operations.releases import Wanted

_REASON_LENGTH = 4096
_CONFLICTS = 5


def quarantine_command(
    release: Annotated[
        str,
        typer.Argument(
            metavar="RELEASE", help="A digest, an image by its digest, a version, a kernel or a revision."
        ),
    ],
    reason: Annotated[
        str,
        typer.Option(
            "--reason",
            metavar="TEXT",
            help="Why. Each pool that the ban holds shows this. With --lift, an Event records it.",
        ),
    ] = "",
    lift: Annotated[bool, typer.Option("--lift", help="Lift the ban instead.")] = False,
    all_contexts: AllContexts = False,
    timeout: ClusterTimeout = CLUSTER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Ban a release, so that no host starts on it, or lift the ban.

    Hosts that run it stay on it. Only a pool in mid-rollout with `onTrip: Rollback` reboots them to go back.
    """
    clusters = Clusters(kubeconfig, context, all_contexts, timeout)
    given = release_from(release)
    if given.image and not given.digest:
        raise typer.BadParameter(
            f"a tag may have moved to the fix, so give a digest; `haulout hosts --release {release}` shows it"
        )
    if given.revision and all_contexts:
        raise typer.BadParameter("a revision belongs to one cluster, so give a digest or a version")
    if len(reason) > _REASON_LENGTH:
        raise typer.BadParameter(f"--reason has more than {_REASON_LENGTH} characters")
    if lift:
        checked_reason(reason)

    async def quarantine() -> None:
        wanted = identified(given, await clusters.ask(read_inventory)) if given.is_short else given
        if wanted.is_short and not lift:
            raise Failure(f"no cluster that answered knows {wanted.digest}, so give the whole digest")
        answers = await clusters.ask(partial(_lift if lift else _ban, wanted, reason))
        await _review(clusters, wanted, answers, lift)
        if output is Format.JSON:
            show_json(quarantine_json(wanted, answers))
        else:
            show(render_quarantine(wanted, answers, all_contexts))
        if failed := sum(bool(each.error or (each.value and each.value.gaps)) for each in answers):
            where = f" in {failed} of {count(len(answers), 'cluster')}" if all_contexts else ""
            raise Failure(f"the release may still be {'banned' if lift else 'allowed'}{where}")
        if not any(answer.installed for answer in answers):
            raise Failure("Haulout is installed in none of the clusters")

    run(quarantine())


async def _ban(wanted: Wanted, reason: str, api: Api) -> Done:
    sign = await signer(api, "")  # The spec has the reason.
    for _ in range(_CONFLICTS):
        listing = await api.list(QuarantinedRelease)
        if standing := [each for each in naming(wanted, listing.items) if not each.deleting]:
            if reason and all(each.spec.reason != reason for each in standing):
                warn(f"your reason is not recorded, because the quarantine {standing[0].name} keeps its own")
            return Done(Result.ALREADY_QUARANTINED, [each.name for each in standing])
        if wanted.revision and not await api.get(HostRevision, wanted.revision):
            raise Failure(f'no HostRevision "{wanted.revision}"')
        taken = {each.name for each in listing.items} | {each.key for each in listing.malformed}
        new = new_quarantine(wanted, reason, taken)
        signed = replace(new, metadata=replace(new.metadata, annotations=sign.creation(new.spec)))
        try:
            return Done(Result.QUARANTINED, [(await api.create(signed)).name])
        except ApiError as error:
            if error.code != 409:
                raise
    raise Failure("the quarantines keep changing; nothing was changed, so try again")


async def _lift(wanted: Wanted, reason: str, api: Api) -> Done:
    sign = await signer(api, reason)
    listing = await api.list(QuarantinedRelease)
    try:
        found = naming(wanted, listing.items)
    except ValueError as error:
        raise Failure(str(error)) from None
    held = False
    for each in found:
        try:
            held |= await api.delete(QuarantinedRelease, each.name, uid=each.metadata.uid) is not None
        except ApiError as error:
            if error.code != 404:
                raise
        await record_events(api, sign, [each], "QuarantineLifted", "lifted the quarantine")
    if not found:
        sign.warn_unused("there is no quarantine to lift")
    result = Result.LIFTING if held else Result.LIFTED if found else Result.NOT_QUARANTINED
    gaps = [f"{each.key} cannot be read, and may cover it: {each.problem}" for each in listing.malformed]
    return Done(result, [each.name for each in found], gaps)


async def _review(clusters: Clusters, wanted: Wanted, answers: list[Answer[Done]], lift: bool) -> None:
    """Adds what the writes have left undone. It comes last, so that no large read delays a ban."""
    written = {answer.context: answer.value for answer in answers if answer.value}
    try:
        reviews = await clusters.ask(read_inventory, written)
    except (ApiError, Failure) as error:
        reviews = [Answer(context, error=str(error)) for context in written]
    if not wanted.is_short:
        wanted = identified(wanted, reviews)
    pushed = pushed_in((review.value for review in reviews if review.value), wanted)
    for review in reviews:
        done, inventory = written[review.context], review.value
        if problem := review.error or (inventory and next(iter(inventory.problems), "")):
            warn(f"{review.context}: cannot tell what else concerns the release: {problem}")
        if inventory and lift:
            for line, wholly in still_banned(wanted, inventory):
                (done.gaps if wholly else done.notes).append(line)
        elif inventory:
            done.gaps += still_allowed(wanted, inventory)
            done.notes += unknown_kernel(wanted, inventory)
            if not (wanted.revision or problem):
                done.running = sum(row.match is Match.RUNS for row in rows(inventory, pushed, wanted))
