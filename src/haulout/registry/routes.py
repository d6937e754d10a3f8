"""Where a look-up goes: to a mirror in a registry's place, and over plain HTTP where that is allowed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from haulout.api.images import ImageReference, parse_image


@dataclass(frozen=True)
class Routes:
    mirrors: Mapping[str, str] = field(default_factory=dict)
    """By source. Each is a registry, perhaps with the start of a repository's path."""
    plain_http: frozenset[str] = frozenset()
    """Hosts, with their ports."""
    plain_http_logins: bool = False

    @classmethod
    def parse(
        cls, mirrors: Iterable[str] = (), plain_http: Iterable[str] = (), plain_http_logins: bool = False
    ) -> "Routes":
        """From the command line's words. Raises ValueError."""
        by_source: dict[str, str] = {}
        for text in mirrors:
            source, _, mirror = map(_prefix, text.partition("="))
            if not (source and mirror):
                raise ValueError(
                    f"--registry-mirror {text!r} is not SOURCE=MIRROR, such as quay.io=mirror.example/quay"
                    + _hint(text)
                )
            # Two mirrors can disagree on a tag, and each change between them would reboot the hosts.
            if by_source.setdefault(source, mirror) != mirror:
                raise ValueError(f"--registry-mirror gives {source} more than one mirror")
        hosts = set()
        for text in plain_http:
            if "/" in text or not (host := _prefix(text)):
                raise ValueError(f"--plain-http-registry {text!r} is not HOST or HOST:PORT{_hint(text)}")
            hosts.add(_without_default_port(host))
        if plain_http_logins and not hosts:
            raise ValueError("--plain-http-logins needs a --plain-http-registry")
        return cls(by_source, frozenset(hosts), plain_http_logins)

    def mirrored(self, image: ImageReference) -> ImageReference:
        """The image under its name at the mirror of the longest source that covers it, or else as it is."""
        parts = [image.registry.lower(), *image.repository.split("/")]
        for length in range(len(parts), 0, -1):
            if mirror := self.mirrors.get("/".join(parts[:length])):
                registry, _, repository = "/".join([mirror, *parts[length:]]).partition("/")
                if not repository:
                    raise ValueError(f"the mirror of {image.name} is {mirror}, which names no repository")
                return image._replace(registry=registry, repository=repository)
        return image

    def is_plain_http(self, host: str) -> bool:
        return _without_default_port(host.lower()) in self.plain_http


def _hint(text: str) -> str:
    if "://" in text:
        return "; leave out the scheme, and name a registry without TLS in --plain-http-registry"
    return "; leave out the last slash" if text.endswith("/") or "/=" in text else ""


def _prefix(text: str) -> str:
    """A registry and perhaps a path, spelt as in a parsed image. Empty if it is no such thing."""
    host, slash, path = text.partition("/")
    host = "docker.io" if host.lower() == "index.docker.io" else host.lower()
    try:
        # Two more parts, because an image of Docker Hub with only one gains `library/`.
        image = parse_image(f"{host}{slash}{path}/a/b")
    except ValueError:
        return ""
    port = re.search(r":(\d+)$", host)
    if image.registry != host or (port and not 0 < int(port[1]) < 65536):
        return ""
    return f"{host}{slash}{path}"


def _without_default_port(host: str) -> str:
    return host.removesuffix(":80")
