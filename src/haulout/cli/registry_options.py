"""The options that say where a command looks up tags. `Routes.parse` reads their values."""

from typing import Annotated

import typer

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
