"""Writes every generated file. With --check it writes nothing, and fails if one is stale."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import chart
import reasons
import reference
import runbooks

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "charts" / "haulout"


def generated() -> Iterator[tuple[Path, str]]:
    """In order: install.yaml is rendered from the templates as they are on disk."""
    for name, text in chart.templates().items():
        yield CHART / "templates" / name, text
    rules, monitoring = CHART / "files" / "alerts.yaml", ROOT / "docs" / "monitoring.md"
    yield rules, runbooks.alerts(rules.read_text("utf-8"), monitoring.read_text("utf-8"))
    yield ROOT / "install.yaml", chart.install_manifest(CHART)
    yield ROOT / "docs" / "api.md", reference.api()
    yield ROOT / "docs" / "reasons.md", reasons.page()
    yield with_section(ROOT / "docs" / "limits.md", "limits", reference.limits_table())
    yield with_section(ROOT / "docs" / "architecture.md", "transitions", reference.state_diagram())


def with_section(page: Path, name: str, section: str) -> tuple[Path, str]:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text("utf-8").partition(start)
    _, found, after = rest.partition(end)
    if not found:
        sys.exit(f"{page.relative_to(ROOT)} needs the markers {start} and {end}")
    return page, f"{before}{start}\n{section}\n{end}{after}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    checking = parser.parse_args().check
    stale = []
    for path, text in generated():
        if not path.exists() or path.read_text("utf-8") != text:
            stale.append(str(path.relative_to(ROOT)))
            if not checking:
                path.write_text(text, "utf-8")
    if checking and stale:
        sys.exit(f"stale: {', '.join(stale)} (run `make generate`)")


if __name__ == "__main__":
    main()
