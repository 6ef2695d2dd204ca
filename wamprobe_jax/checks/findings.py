"""What a validation found, and what it could not look at."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.datasets.faults import NothingToCheckError


@dataclass
class Findings:
    """Sentences: the checks that passed, remarks, what is wrong, and what weakens it."""

    passed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """The checks that had nothing to look at, or that a fault stopped, each with the reason."""
    _subjects: set[str] = field(default_factory=set, repr=False)

    def check(self, what: str, faults: Iterable[str]) -> None:
        """Record a check's faults. One that the data stops does not stop the others."""
        is_clean = True
        try:
            for fault in faults:
                self.add(fault)
                is_clean = False
        except NothingToCheckError as reason:
            self.skip(what, str(reason))
        except InputError as error:
            self.stop(what, error)
        else:
            if is_clean:
                self.passed.append(what)

    def skip(self, what: str, reason: str) -> None:
        """Record that a check did not run, and why."""
        self.unchecked.append(f"{what}, as {reason}")

    def stop(self, what: str, error: InputError) -> None:
        """Record that an error stopped a check, and the error as a fault."""
        self.skip(what, "a fault stopped the check")
        self.add(str(error))

    def add(self, fault: str) -> None:
        """Record a fault. A damaged file upsets many checks, and counts once."""
        if _subject(fault) not in self._subjects:
            self._subjects.add(_subject(fault))
            self.faults.append(fault)


def _subject(fault: str) -> str:
    about_file = re.match(r"(.*?\.(?:parquet|mp4|json)) (?:is cut|is missing|has a wrong)", fault)
    return about_file[1] if about_file else fault
