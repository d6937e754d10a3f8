"""The process that sends one batch of notifications: `python -m haulout.controller.sender URLS_FILE`.

It reads the batch from standard input, and writes a line of JSON for its receivers and for each receipt.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from threading import Thread

import apprise
import msgspec

from haulout.api import limits
from haulout.controller.receipts import Receipt, Receivers

Batch = list[tuple[str, str, str]]
"""The level, title and body of each notification."""

_NICENESS = 10


def main(urls_file: Path) -> None:
    # Loading Apprise takes about a second of CPU, which a pass may need.
    os.nice(_NICENESS)
    # Whatever a plugin prints must not reach the controller.
    pipe = os.dup(1)
    os.dup2(2, 1)

    def tell(report: Receivers | Receipt) -> None:
        os.write(pipe, msgspec.json.encode(report) + b"\n")

    batch = msgspec.json.decode(sys.stdin.buffer.read(), type=Batch)
    urls = _read_urls(urls_file)
    if isinstance(urls, str):
        tell(Receivers(problem=f"{urls_file} {urls}"))
        return
    # These also override a URL's own `emojis=yes`. The controller keeps the time.
    asset = apprise.AppriseAsset(
        app_id="Haulout", app_desc="Haulout", interpret_emojis=False, async_mode=False, service_timeout=0
    )
    services = {line: apprise.Apprise.instantiate(url, asset=asset) for line, url in urls.items()}
    tell(Receivers({line: "" if each is None else str(each.service_name) for line, each in services.items()}))
    for line, service in services.items():
        if service is not None:
            Thread(target=_send, args=(line, apprise.Apprise(service, asset=asset), batch, tell)).start()


def _read_urls(file: Path) -> dict[int, str] | str:
    """By line number, or what is wrong with the file."""
    try:
        lines = [line.strip() for line in file.read_text("utf-8-sig").split("\n")]
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    except UnicodeError:
        return "is not UTF-8 text"
    urls = {number: line for number, line in enumerate(lines, 1) if line and not line.startswith("#")}
    if len(urls) > limits.NOTIFICATION_URLS:
        return f"has more than {limits.NOTIFICATION_URLS} URLs"
    return urls or "has no URL"


def _send(line: int, receiver: apprise.Apprise, batch: Batch, tell: Callable[[Receipt], None]) -> None:
    for level, title, body in batch:
        # Told that it is text, Apprise escapes it for a service that takes only Markdown or HTML.
        result = receiver.notify(body, title, notify_type=level, body_format=apprise.NotifyFormat.TEXT)
        tell(Receipt(line, bool(result)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
