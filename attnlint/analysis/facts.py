"""A finished run, and what is solved on it when a check first asks."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from attnlint.analysis.descriptions import Descriptions
from attnlint.analysis.graph import Frame, Run, Value
from attnlint.analysis.manual.finder import Softmax, softmaxes
from attnlint.analysis.masks.solve import Masks
from attnlint.analysis.shapes.solve import solve_shapes
from attnlint.analysis.shapes.table import Shapes

_Solved = TypeVar("_Solved")


class Facts:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._solved: dict[object, Any] = {}

    def once(self, solve: Callable[["Facts"], _Solved]) -> _Solved:
        """What a check works out on the whole run, for all of its sites."""
        if solve not in self._solved:
            self._solved[solve] = solve(self)
        solved: _Solved = self._solved[solve]
        return solved

    def release(self) -> None:
        self.run.release()
        self.forget()

    def forget(self) -> None:
        """Free what was solved, and leave the run whole."""
        vars(self).clear()

    @cached_property
    def descriptions(self) -> Descriptions:
        return Descriptions(self.run)

    @cached_property
    def shapes(self) -> Shapes:
        return solve_shapes(self.run, self.descriptions.named_axes())

    @cached_property
    def named_in(self) -> dict[Frame, list[Value]]:
        """The values that each execution of a function had a name for."""
        found: dict[Frame, list[Value]] = {}
        for value in self.run.values:
            for frame in dict.fromkeys(binding.frame for binding in value.bindings):
                found.setdefault(frame, []).append(value)
        return found

    @cached_property
    def masks(self) -> Masks:
        return Masks(lambda: self.shapes, self.descriptions)

    @cached_property
    def softmaxes(self) -> dict[Value, Softmax]:
        return softmaxes(self.run)
