"""The visitor's files. They are held in memory, so none is left on the disk however the app ends."""

import hashlib
import re
from dataclasses import dataclass, field

from truetalent.errors import FileError

MAX_UPLOAD_BYTES = 200_000_000
KEPT_BYTES = 2 * MAX_UPLOAD_BYTES  # past which the oldest files are forgotten
TOO_LARGE = (
    f"That is over {MAX_UPLOAD_BYTES // 10**6} MB, the most that this page takes. "
    "Save only the rows and columns that you need, or use the truetalent command."
)
PASTED = "pasted.tsv"

_NAME_LETTERS = 120


@dataclass(frozen=True)
class Upload:
    id: str
    name: str  # only ever shown: it is never opened as a path
    content: bytes = field(compare=False, repr=False)
    sheet: str | None = None
    encoding: str | None = None


class Uploads:
    def __init__(self) -> None:
        self.kept: dict[str, Upload] = {}  # by id, the oldest first

    def add(self, name: str, content: bytes) -> Upload:
        if not content.strip():
            raise FileError("There is nothing in that. It needs a row of headings, and rows under it.")
        name = re.split(r"[/\\]", name)[-1][-_NAME_LETTERS:] or "table"
        digest = hashlib.sha256(f"{name}/".encode())
        digest.update(content)
        upload = Upload(digest.hexdigest()[:12], name, content)
        kept = [*(other for other in self.kept.values() if other != upload), upload]
        while sum(len(other.content) for other in kept) > KEPT_BYTES:
            del kept[0]
        self.kept = {other.id: other for other in kept}
        return upload
