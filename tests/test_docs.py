"""The documentation's examples run, and its links and option tables are true."""

import re
from pathlib import Path

import pytest

from sparsescope.passes import PASSES
from sparsescope.passes.options import options_of
from sparsescope.recipe import Recipe
from tests import nets

ROOT = Path(__file__).resolve().parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def test_api_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("api.md", "python")), {})
    assert (tmp_path / "dense.circle").exists()


def test_the_arena_example():
    exec(*blocks("micro.md", "python"), {})


def test_the_example_pass():
    names = {"__name__": "tests.nets"}
    exec(*blocks("architecture.md", "python"), names)
    outcome = names["Flush"](below=1).run(nets.one_fc())
    assert not nets.named(outcome.model, "w0").values().any()


def test_the_example_recipe():
    assert [step.name for step in Recipe.from_json(*blocks("cli.md", "json")).passes] == ["trim-channels"]


def test_every_pass_and_option_is_documented():
    page = (ROOT / "docs/passes.md").read_text("utf-8")
    assert [word for name, kind in PASSES.items() for word in (name, *options_of(kind)) if f"`{word}" not in page] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], link
