"""A provider in another package: each memory is a text file in the home's `notebook/`."""

import hashlib
import re
from pathlib import Path

from memspool import providers


class Note(providers.Arguments):
    text: str


WRITE = providers.Tool("note_write", "Keep a note.", Note, lambda n: providers.Write(n.text))
FIND = providers.Tool("note_find", "Find the notes that share a word with a text.", Note)


class Notebook(providers.Provider):
    name = "notebook"
    about = providers.About(storage="Text files", cost="Free", needs="Nothing")
    guarantee = providers.Guarantee.IDEMPOTENT  # a job's key names its file
    tools = (WRITE, FIND)
    system_prompt = "Keep what matters with note_write, and look it up with note_find."
    local = True
    cannot_forget = None
    cannot_isolate = None  # an isolated user's notes are in a folder of their own
    shared_by_default = True

    def __init__(self, profile):
        self.folder = profile.home / "notebook"

    def connect(self):
        return NotebookAdapter(self.folder)


class NotebookAdapter(providers.Adapter):
    def __init__(self, folder: Path):
        self.folder = folder

    def sync_turns(self, jobs):
        for job in jobs:
            if said := [m.text for m in job.payload.dialogue if m.role == "user"]:
                self.write(job, "\n".join(said))
        return providers.Receipt()

    def mirror(self, job):
        name = self.write(job, job.payload.text) if job.payload.text else None
        if job.ref:  # the file of the entry's former text
            (self.folder_of(job.origin) / job.ref).unlink(missing_ok=True)
        return providers.Receipt(ref=name)

    def write_tool(self, job):
        self.write(job, WRITE.parse(job.payload.arguments).text)
        return providers.Receipt(result={"result": "Noted."})

    def read_tool(self, use, origin):
        return {"notes": [m.text for m in self.recall(FIND.parse(use.arguments).text, origin)]}

    def recall(self, query, origin):
        folders = {self.folder_of(origin), self.folder}  # everyone may read the shared notes
        paths = sorted(path for folder in folders for path in folder.glob("*.txt"))
        notes = ((path.read_text("utf-8"), path.name) for path in paths)
        return [providers.Memory(text, name) for text, name in notes if words(text) & words(query)]

    def forget(self, job):
        for write in job.payload.writes:
            for key in write.keys or [write.key]:  # a batch of turns has a file for each
                for path in self.folder_of(job.origin).glob(f"*-{key}.txt"):
                    path.unlink(missing_ok=True)
        return {}

    def close(self):
        pass

    def folder_of(self, origin):
        if not origin.isolated:
            return self.folder
        # An id can be any text. A digest is safe as a file's name, and keeps two ids apart.
        return self.folder / hashlib.sha256(origin.user_id.encode()).hexdigest()

    def write(self, job, text):
        path = self.folder_of(job.origin) / f"{job.created_at:.6f}-{job.key}.txt"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        except OSError as error:
            raise providers.Unavailable(f"{self.folder}: {error.strerror}") from None
        return path.name


def words(text):
    return set(re.findall(r"\w{3,}", text.lower()))
