"""kured's Shoutrrr URL as an Apprise URL in a Secret. No part of it goes anywhere else."""

import re
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from haulout.api.external.core import Secret
from haulout.compat.imported import Imported
from haulout.compat.kured.installation import Installation
from haulout.compat.kured.settings import Settings

_SLACK_TOKEN = re.compile(
    r"(?:(xox.)[-:]|hook[-:]|:)?([A-Z0-9]{9,})[-/,]([A-Z0-9]{9,})[-/,]([A-Za-z0-9]{24,})/?"
)
_APPRISE_SCHEMES = {
    "bark": "barks",
    "discord": "discord",
    "generic": "jsons",
    "googlechat": "gchat",
    "gotify": "gotifys",
    "hangouts": "gchat",
    "ifttt": "ifttt",
    "join": "join",
    "matrix": "matrixs",
    "mattermost": "mmosts",
    "ntfy": "ntfys",
    "opsgenie": "opsgenie",
    "pushbullet": "pbul",
    "pushover": "pover",
    "rocketchat": "rockets",
    "slack": "slack",
    "smtp": "mailtos",
    "teams": "workflows",
    "telegram": "tgram",
    "zulip": "zulip",
}
_WHAT_IS_SENT = (
    "Haulout says when a pool's reboots start, finish or halt. "
    "It sends nothing for each node's drain, reboot and uncordon"
)


def notification_secret(kured: Installation, settings: Settings, pool: str, namespace: str) -> list[Imported]:
    flag = (
        "notify-url" if settings.text("notify-url") or "notify-url" in settings.unknown else "slack-hook-url"
    )
    if flag in settings.unknown:
        kured.warnings.append(
            "kured's Secret does not work for Haulout, which sends through Apprise. Put an Apprise URL into "
            "a Secret of its own: see docs/notifications.md"
        )
    text = settings.text(flag).strip()
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if not text:
        return []
    if flag == "slack-hook-url":
        text = "slack://" + text.partition("/services/")[2]
    try:
        url = _converted(urlsplit(text))
    except ValueError:
        url = None
    if url is None:
        service = re.split("[:+]", text, maxsplit=1)[0].lower()
        form = f"a {_APPRISE_SCHEMES[service]}:// URL" if service in _APPRISE_SCHEMES else "a URL"
        kured.warnings.append(
            f"--{flag} is not carried over, because Haulout sends through Apprise, whose URLs differ. "
            f"Write {form} for it: see docs/notifications.md. {_WHAT_IS_SENT}"
        )
        return []
    name = f"{pool}-notifications"
    warnings = [
        f"this holds the token of --{flag}, so keep it out of version control",
        f"set the chart value notifications.secret={name}. Options such as a title or a colour are left "
        f"out. {_WHAT_IS_SENT}",
    ]
    data = {"urls": url + "\n"}
    return [Imported(Secret, name, data, kured.sources, warnings, namespace=namespace, section="stringData")]


def _converted(url: SplitResult) -> str | None:
    options = {key.lower(): values[0] for key, values in parse_qs(url.query).items()}
    login, _, host = url.netloc.rpartition("@")
    login, path = unquote(login), [unquote(part) for part in url.path.split("/") if part]
    match url.scheme, path:
        case "slack", _ if token := _SLACK_TOKEN.fullmatch("/".join((host, *path)) if path else login):
            if not token[1]:
                return _url("slack", *token.groups()[1:])
            # An API token needs a channel, which the form with a path does not have. With `+`, Apprise
            # passes the channel on as it is, so an ID stays an ID.
            return _url("slack", "-".join(token.groups()), f"+{host}") if host and not path else None
        case "discord", [] | ["raw"]:
            return _url("discord", host, login)
        case "telegram", [] if re.fullmatch(r"[0-9]+:[-\w]+", login, re.ASCII):
            return _url("tgram", login, *options.get("chats", options.get("channels", "")).split(","))
        case "googlechat" | "hangouts", ["v1", "spaces", space, "messages"]:
            return _url("gchat", space, options.get("key", ""), options.get("token", ""))
        case "gotify", [_, *_]:
            in_clear = options.get("disabletls", "").lower() in ("1", "y", "yes", "true")
            return _url("gotify" if in_clear else "gotifys", host, *path)
        case "mattermost", [hook, *channel] if address := _url("mmosts", host, hook):
            return f"{address}?channel={quote(channel[0], safe='')}" if channel else address
    return None


def _url(scheme: str, *parts: str) -> str | None:
    return f"{scheme}://{'/'.join(quote(part, safe=':') for part in parts)}" if all(parts) else None
