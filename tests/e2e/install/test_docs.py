"""Every manifest, command line and link in the examples and the docs is valid."""

import re
import shlex
import textwrap

import pytest
import yaml

from haulout.api import names
from haulout.manifests.crds import USER_KINDS
from tests.e2e.install.objects import path_of
from tests.e2e.install.project import PAGES, ROOT, code_blocks, command, parse

_COMMAND = re.compile(
    r"(?:^|[|&;]|\$\()\s*(?:\$ )?(?:\S*/)?(?:kubectl[- ])?haulout +(\w.*?)(?= [|&>#]|;|$)", re.M
)


def manifests(page):
    """Whole objects of ours. A block with no `apiVersion` is a fragment, and need only be YAML."""
    documents = (d for text in code_blocks(page, "yaml") for d in yaml.safe_load_all(textwrap.dedent(text)))
    return [d for d in documents if isinstance(d, dict) and d.get("apiVersion") == names.API_VERSION]


def command_lines(page):
    """Without prompts a block is all commands. With them, the rest is output."""
    for block in code_blocks(page, "", "sh", "bash", "shell", "console"):
        lines = block.replace("\\\n", " ").splitlines()
        prompted = [line for line in lines if line.lstrip().startswith("$ ")]
        yield from _COMMAND.findall("\n".join(prompted or lines))


def named_commands(page):
    return re.findall(r"`haulout ([a-z]+)([^`\n]*)`", page.read_text("utf-8"))


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8"))


def each_page_with(find):
    pages = [page for page in PAGES if list(find(page))]
    assert pages, f"no page has {find.__name__}"
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def test_the_examples_apply_and_show_every_kind_that_users_write(kubectl):
    applied = kubectl.json("apply", "--validate=strict", "-f", ROOT / "examples")["items"]
    assert {obj["kind"] for obj in applied} >= {kind.KIND for kind in USER_KINDS}


@each_page_with(manifests)
def test_the_api_server_accepts_every_manifest(shared_control_plane, page):
    for obj in manifests(page):
        shared_control_plane.request("POST", f"{path_of(obj)}?dryRun=All&fieldValidation=Strict", obj)


@each_page_with(command_lines)
def test_every_command_line_parses(page):
    for line in command_lines(page):
        if "--help" not in (words := shlex.split(line)):
            parse(words)


@each_page_with(named_commands)
def test_every_command_and_option_named_in_the_text_exists(page):
    for name, rest in named_commands(page):
        known = {flag for parameter in command(name, *rest.split()).params for flag in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--?[a-z][-a-z]*", rest.partition(" | ")[0])) <= known | {
            "--help"
        }, name


@each_page_with(links)
def test_every_link_leads_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^-\w ]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_index_lists_every_page():
    listed = {path for path, _ in links(ROOT / "docs" / "README.md")}
    assert {page.name for page in PAGES if page.parent.name == "docs"} - listed == {"README.md"}


def test_the_pages_have_something_to_test():
    assert any(map(manifests, PAGES))
    assert "check" in command_lines(ROOT / "docs" / "install.md")
