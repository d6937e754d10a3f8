"""One view for each of several clusters."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.cli.output import indent, spaced, text
from haulout.operations.answers import Answer

NOT_INSTALLED = "Haulout is not installed."
T = TypeVar("T")


def render_clusters(answers: Iterable[Answer[T]], render: Callable[[T], RenderableType]) -> RenderableType:
    sections = (
        Group(
            text(each.context, "bold"), indent(_absence(each) if each.value is None else render(each.value))
        )
        for each in answers
    )
    return Group(*spaced(sections))


def clusters_json(
    answers: Iterable[Answer[T]], as_json: Callable[[T], Mapping[str, object]]
) -> dict[str, object]:
    clusters = [
        {"context": each.context, "installed": each.installed, "unknown": each.error}
        | ({} if each.value is None else dict(as_json(each.value)))
        for each in answers
    ]
    return {"clusters": clusters}


def _absence(answer: Answer[Any]) -> Text:
    return text(f"unknown: {answer.error}", "red") if answer.error else text(NOT_INSTALLED, "dim")
