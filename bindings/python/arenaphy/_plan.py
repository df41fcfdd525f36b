"""What a receiver or a pipeline will need."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Plan:
    """The memory that is needed, beside what Python itself holds. Prints as the sheet."""

    fits: bool
    budget_bytes: int | None
    planned_bytes: int
    arena_bytes: int
    items: list[tuple[str, int, str]]
    """Each line's name, its bytes, and how they are known."""
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text
