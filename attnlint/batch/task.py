"""What is to be done for each file."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from attnlint.findings import FileError

if TYPE_CHECKING:
    from attnlint.project.modules import Project, Surveyor

Item = TypeVar("Item")
Notes = Mapping[str, tuple[Any, ...]]
"""What a survey of a project says of some of its files, by path."""


class Task(Protocol[Item]):
    """It is sent to worker processes, so it must pickle.

    A file is analysed if it `may_concern` the task, and either `concerns` it or has a note in
    the survey of its project.
    """

    @property
    def key(self) -> str:
        """Tasks with the same key give the same results for the same files."""

    @property
    def surveyor(self) -> "Surveyor":
        """It makes the notes on a project."""

    def load(self) -> None:
        """Import the analysis now, and not when a file first needs it."""

    def may_concern(self, code: bytes) -> bool:
        """False if a file with this code is to get no result, whatever other files hold."""

    def concerns(self, code: bytes) -> bool:
        """Whether the code calls for analysis by itself."""

    def analyse(self, project: "Project", path: Path) -> tuple[list[Item], list[FileError]]:
        """It must learn about files from `project` alone, and keep nothing but through it."""

    def edited_files(self, item: Item) -> Iterable[Path]:
        """The files into whose text the item holds offsets."""
