"""The folder through which a test and the handlers of tasks.py talk."""

from tests.support import wait_for


class Folder:
    """What the handlers of tasks.py have noted, and the gate that they wait at."""

    def __init__(self, path):
        self._path = path
        (path / "notes").touch()

    def notes(self, what):
        lines = (self._path / "notes").read_text().splitlines()
        return sorted(line.split()[1] for line in lines if line.startswith(what))

    def reached(self, what, count):
        return wait_for(lambda: len(notes := self.notes(what)) >= count and notes, message=what)

    def open(self):
        (self._path / "open").touch()
