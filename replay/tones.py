"""Says whether each word of a result is good or bad news. The terminal and the dashboard choose colours by it."""

from typing import Literal

Tone = Literal["good", "bad", "warn", "plain"]

# Verdicts of replays, what became of a finding or a proof, and the conclusions and states of experiments.
_WORDS: dict[Tone, tuple[str, ...]] = {
    "good": ("passed", "fixed", "gone", "held", "survived", "better"),
    "bad": ("reproduced", "regressed", "stayed", "came", "failed", "worse", "broken", "not_fixed"),
    "warn": ("undecided", "unsettled", "unproven", "mixed", "inconclusive", "sometimes", "unclear", "no_reply"),
}


def tone_of(word: str) -> Tone:
    return next((tone for tone, words in _WORDS.items() if word in words), "plain")
