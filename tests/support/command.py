"""A run of `mimeserve serve`, with every process that it starts."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


class Command:
    """One run, whose working and temporary folder starts empty."""

    def __init__(self, home, arguments, env):
        self.home, self.family = home / "run", []
        self.home.mkdir()
        self.stdout, self.stderr = home / "stdout", home / "stderr"
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("mimeserve"), "serve", *map(str, arguments)],
                cwd=self.home,
                env={**os.environ, "TMPDIR": str(self.home), **env},
                stdout=stdout,
                stderr=stderr,
            )

    def until(self, condition):
        """Wait, noting each process that the command starts."""
        deadline = time.monotonic() + 180
        while not condition():
            assert time.monotonic() < deadline, self.stderr.read_text()
            self._note_family()
            time.sleep(0.05)
        self._note_family()

    def _note_family(self):
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.family += [child for child in children if child not in self.family]

    def ready(self):
        self.until(lambda: "Ctrl-C" in self.stdout.read_text() or self.process.poll() is not None)
        assert "ready on " in self.stdout.read_text(), self.stderr.read_text()
        return self.stdout.read_text().split("ready on ")[1].split()[0]

    def curl(self):
        """Run the first curl line that was printed."""
        line = next(line for line in self.stdout.read_text().splitlines() if "curl " in line)
        return json.loads(subprocess.run(line, shell=True, check=True, capture_output=True).stdout)

    def alive(self, named=""):
        found = []
        for member in self.family:
            with suppress(psutil.NoSuchProcess):
                if member.status() != psutil.STATUS_ZOMBIE and named in " ".join(member.cmdline()):
                    found.append(member)
        return found

    def finish(self):
        """The exit status, after checking that no process and no file is left."""
        self.until(lambda: self.process.poll() is not None)
        assert self.alive() == []
        assert list(self.home.iterdir()) == []
        return self.process.returncode
