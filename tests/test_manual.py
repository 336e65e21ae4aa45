import re
import shlex

import pytest
import typer
from manual import PAGES, examples

from gammabridge.cli.commands import app


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_command_line_takes_every_example():
    known = typer.main.get_command(app).commands
    lines = [text for page in PAGES for kind, text in examples(page) if kind == "sh"]
    ours = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gammabridge")
    ]
    assert len(ours) > 40
    for name, *arguments in ours:
        options = {option for parameter in known[name].params for option in parameter.opts}
        assert {word for word in arguments if word.startswith("--")} <= options, arguments
