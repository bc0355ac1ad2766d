"""Why something was not done. It is data, so that no code has to read a sentence."""

from typing import NamedTuple


class Diagnostic(NamedTuple):
    code: str  # the rule or pass that speaks
    place: object  # usually an op
    sentence: str
    option: str = ""  # the flag that would allow it

    def __str__(self) -> str:
        return f"{self.sentence}; {self.option} allows it" if self.option else self.sentence
