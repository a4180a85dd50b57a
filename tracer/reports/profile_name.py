"""Names the profile of the project's settings, without importing the code that diagnoses, which is slow to load."""

import hashlib
from functools import cache
from pathlib import Path

from calltape.tracer.config import record_settings
from calltape.tracer.cost.prices import Prices
from calltape.tracer.store import profiles
from calltape.tracer.store.database import Store
from calltape.tracer.symptoms.engine import Rules

# Beside the rules, the code that decides what a profile holds.
_DERIVING = (
    "store/rollup_rows.py",
    "store/findings_index.py",
    "store/labels.py",
    "store/cost_sums.py",
    "cost/*.py",
    "providers/billing.py",
    "providers/usage.py",
    "search/*.py",
    "search/*.toml",
)


def profile_name(rules: Rules, prices: Prices, masks: str) -> str:
    """`masks` is the redactor's version."""
    return hashlib.sha256(ascii([rules.version, prices.version, masks, _derivation()]).encode()).hexdigest()[:16]


@cache
def _derivation() -> str:
    files = (file for pattern in _DERIVING for file in sorted(Path(__file__).parent.parent.glob(pattern)))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def is_diagnosed(store: Store) -> bool:
    """Makes the store's queries show the project's profile, and tells whether no conversation waits for diagnosis."""
    rules, prices, masks = Rules.load(), Prices.load(), ""
    if record_settings.load().redact:
        from calltape.tracer.redaction.masking import project_redactor

        masks = project_redactor().version
    return not profiles.backlog_size(store, profiles.use(store, profile_name(rules, prices, masks)))
