"""Self-contained HTML pages: text is escaped, and figures are embedded."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from gammabridge.core.files import write_bytes
from gammabridge.core.provenance import software_version

SIMULATOR_CAVEAT = (
    "These figures come from the built-in simulator. They show that the software works; "
    "they are not LST-1's performance."
)


@dataclass(frozen=True)
class Section:
    heading: str
    text: Sequence[str] = ()
    table: Sequence[Sequence[str]] = ()  # its first row is the header
    figures: Sequence[bytes] = ()
    is_prose: bool = False  # the table holds sentences, not numbers
    colours: Sequence[str] = ()  # green, grey, amber or red for each row below the header
    links: Sequence[str] = ()  # to files beside the page


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def plain(label: str) -> str:
    """Matplotlib reads text between dollar signs as mathematics, and hides a leading underscore."""
    return " " * label.startswith("_") + label.replace("$", r"\$")


def write_page(
    path: Path,
    title: str,
    lead: Sequence[str],
    sections: Sequence[Section],
    refresh_seconds: int = 0,
) -> None:
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters["base64"] = lambda image: base64.b64encode(image).decode()
    html = pages.get_template("page.html").render(
        title=title,
        lead=lead,
        sections=sections,
        version=software_version(),
        refresh=refresh_seconds,
    )
    write_bytes(path, html.encode(errors="replace"))
