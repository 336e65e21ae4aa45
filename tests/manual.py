"""Runs the manual's examples in one folder, in the README's order: manual.py FOLDER.

Run again, it goes on after those that passed. Studies get their debug preset. `make` targets,
and examples with a placeholder in capitals, are listed and left out.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
README = REPOSITORY / "README.md"
PAGES = [README, *(REPOSITORY / p for p in re.findall(r"\((docs/.*\.md)\) \|", README.read_text()))]


def examples(page):
    """Each shell command, and each Python block that stands on its own."""
    for kind, text in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if kind == "sh":
            yield from ((kind, line) for line in text.replace("\\\n", "").splitlines() if line)
        elif text.startswith("import"):
            yield kind, text


def main(folder):
    folder.mkdir(exist_ok=True)
    for name in ("benchmarks", "examples"):
        if not (folder / name).exists():
            (folder / name).symlink_to(REPOSITORY / name)
    (passed := folder / "passed.txt").touch()
    failures, path = 0, f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for kind, text in (example for page in PAGES for example in examples(page)):
        if repr(text) in passed.read_text().splitlines():
            continue
        if re.search(r"^make | [A-Z]+\.\.\.", text):
            print("Left out:", text)
            continue
        line = re.sub(r" --preset \w+| +#.*", "", text) + " --preset debug" * (" study " in text)
        print("$", line if kind == "sh" else text, flush=True)
        command = ["sh", "-c", line] if kind == "sh" else [sys.executable, "-c", text]
        start = time.monotonic()
        status = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}).returncode
        print(f"{'FAILED' if status else 'Passed'} in {time.monotonic() - start:.0f} s", flush=True)
        failures += bool(status)
        with passed.open("a") as file:
            file.write(f"{text!r}\n" * (not status))
    sys.exit(f"{failures} examples failed." if failures else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
