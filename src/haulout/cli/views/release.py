"""What `haulout release` shows."""

from dataclasses import dataclass, field

from rich.console import RenderableType

from haulout.cli.output import indented_table, show, text


@dataclass
class Account:
    """What was undone, or would be, and what is left. Each by subject."""

    steps: list[tuple[str, str]] = field(default_factory=list)
    residue: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)

    def render_steps(self) -> RenderableType:
        return indented_table(self.steps)

    def show_leftovers(self) -> None:
        for title, style, left in (
            ("May remain:", "yellow", self.residue),
            ("Not undone:", "red", self.refused),
        ):
            if left:
                show(text(title, style), indented_table(sorted(left.items())))

    def json(self, dry_run: bool) -> dict[str, object]:
        parts = {"steps": self.steps, "mayRemain": self.residue.items(), "notUndone": self.refused.items()}
        rows = {
            key: [{"subject": subject, "what": what} for subject, what in part] for key, part in parts.items()
        }
        return {"dryRun": dry_run, **rows}
