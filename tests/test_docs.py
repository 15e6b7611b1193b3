"""Every Python example in the docs runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples_run(cli, page):
    """The blocks form one module, whose test classes are run too."""
    cli.write("test_page.py", "\n\n".join(BLOCK.findall(page.read_text())))
    (cli.folder / "examples").symlink_to(ROOT / "examples")
    process = cli.python("-m", "pytest", "-q", "--level", "quick", "test_page.py")
    assert process.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED), process.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
