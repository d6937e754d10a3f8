"""The options that say where a command looks up tags."""

from pathlib import Path
from typing import Annotated

import typer

from haulout.registry.resolver import RegistryError, Resolver
from haulout.registry.routes import Routes

CaFile = Annotated[
    Path | None,
    typer.Option(
        "--registry-ca-file",
        metavar="FILE",
        help="PEM certificates to trust for registries, besides the system's.",
    ),
]
Mirrors = Annotated[
    list[str] | None,
    typer.Option(
        "--registry-mirror",
        metavar="SOURCE=MIRROR",
        help="Look up the images under SOURCE at MIRROR instead. Each is HOST[:PORT][/PATH]. Repeatable.",
    ),
]
PlainHttp = Annotated[
    list[str] | None,
    typer.Option(
        "--plain-http-registry",
        metavar="HOST[:PORT]",
        help="Reach this registry or mirror without TLS. Repeatable.",
    ),
]
PlainHttpLogins = Annotated[
    bool,
    typer.Option(
        "--plain-http-logins", help="Send a pull secret's login to those registries too, unencrypted."
    ),
]


def resolver_from(
    ca_file: Path | None, mirrors: list[str] | None, plain_http: list[str] | None, plain_http_logins: bool
) -> Resolver:
    """Ends the command if a value cannot be used."""
    try:
        return Resolver(ca_file, routes=Routes.parse(mirrors or (), plain_http or (), plain_http_logins))
    except (RegistryError, ValueError) as error:
        from haulout.cli.output import fail  # Rich would only make a running controller larger.

        fail(str(error))
