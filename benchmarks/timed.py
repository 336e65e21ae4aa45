"""Run a command, and print the seconds inside its Python function and the peak memory in kB."""

import contextlib
import io
import sys
import time
from pathlib import Path

import gammabridge
from gammabridge.cli import main

if __name__ == "__main__":
    function, seconds = getattr(gammabridge, sys.argv[1]), []

    def timed(*arguments: object, **options: object) -> object:
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
        return result

    setattr(gammabridge, sys.argv[1], timed)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            main()
    except SystemExit as ending:
        if ending.code:
            raise
    status = Path("/proc/self/status").read_text()
    print(*seconds, status.partition("VmHWM:")[2].split()[0])
