"""Advice for a pool that was adopted from bootc-operator, whose pull secret is in another namespace."""

from haulout.api.external.bootc_operator import SECRET_SOURCE_ANNOTATION
from haulout.api.pool import HostPool
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.drivers import driver_for

SECRET_ELSEWHERE = Why(
    "PullSecretElsewhere",
    "Haulout reads pull secrets only from its own namespace",
    "Copy Secret {source}/{name} to {namespace}/{name}, and keep the copy current",
)


def secret_to_copy(pool: HostPool, namespace: str) -> Reason | None:
    """The controller may not list Secrets, so it cannot tell whether the copy is there."""
    source = pool.metadata.annotations.get(SECRET_SOURCE_ANNOTATION)
    secret = driver_for(pool.spec.driver).pull_secret(pool.spec) if source else None
    return SECRET_ELSEWHERE(source=source, name=secret.name, namespace=namespace) if secret else None
