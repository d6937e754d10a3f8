"""Copies each alert's runbook from the docs into the alert, so that it needs no site that serves the docs."""

import re
import sys
import textwrap

_INDENT = " " * 10
_ALERT = re.compile(r"(- alert: (\w+)\n.*?summary: [^\n]*\n).*?runbook_url: [^\n]*\n", re.DOTALL)


def alerts(rules: str, page: str) -> str:
    """Rewrites the annotations after each alert's summary, and leaves the rest of the file alone."""
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", page, re.DOTALL | re.MULTILINE))

    def annotated(match: re.Match[str]) -> str:
        start, name = match.groups()
        if name not in sections:
            sys.exit(f"docs/monitoring.md needs a runbook with the heading ### {name}")
        description = textwrap.indent(_plain(sections[name]), _INDENT + "  ")
        link = f"{{{{ $externalURL }}}}/alerts?search={name}"
        return f'{start}{_INDENT}description: |-\n{description}\n{_INDENT}runbook_url: "{link}"\n'

    return _ALERT.sub(annotated, rules)


def _plain(markdown: str) -> str:
    """A line for each paragraph or item. A link to another page becomes that page's name."""
    text = re.sub(r"(?<!\n)\n(?!\n|- ) *", " ", markdown.strip())
    text = re.sub(r"\[([^]]+)\]\(#[^)]*\)", r"\1", text)
    return re.sub(r"\[([^]]+)\]\(([^)#]+)[^)]*\)", r"\1 (docs/\2)", text)
