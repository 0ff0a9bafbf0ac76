"""What an evaluation measures of one model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from interp.pipeline.reprs import Viewable

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class ClassFigures:
    index: int
    label: str
    samples: int  # That truly are of this class.
    precision: float | None  # None if the model never chose it.
    recall: float | None  # None if no sample is of it.


@dataclass(frozen=True)
class Mistake:
    source: str
    sample: int | None
    truth: str | float
    predicted: str | float
    score: float | None  # The model's, for the class that it chose.


@dataclass(frozen=True)
class Flip:
    """A sample that two models put in different classes."""

    source: str
    sample: int | None
    truth: str
    predicted: str
    against: str


@dataclass(frozen=True)
class ErrorMeasures:
    mean_absolute: float
    root_mean_square: float
    largest: float
    bias: float  # The mean of predicted minus true.
    r_squared: float | None  # The mean over the output's columns; None if the truth never varies.
    points: tuple[tuple[float, float], ...]  # Some true and predicted values, evenly spread.


@dataclass(frozen=True, repr=False)
class Figures(Viewable):
    model: str
    task: Task
    samples: int
    accuracy: float | None
    top_k: dict[int, float]  # How often the true class is among the best k.
    classes: tuple[ClassFigures, ...]
    confusion: tuple[tuple[int, ...], ...]  # True class by chosen class, in the order of `classes`.
    errors: ErrorMeasures | None
    mistakes: tuple[Mistake, ...]  # The worst first.

    @property
    def headline(self) -> str:
        if self.errors:
            return f"{self.model}: mean error {self.errors.mean_absolute:.4g}"
        return f"{self.model}: accuracy {percent(self.accuracy)}"


def percent(share: float | None) -> str:
    """Never 100% or 0% unless it is exactly that."""
    if share is None:
        return "-"
    digits = next((d for d in range(1, 7) if 0 < round(100 * share, d) < 100), 1)
    return f"{share:.{digits}%}"
