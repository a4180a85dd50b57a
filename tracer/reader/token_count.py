"""Estimates how many tokens a text takes, without a tokenizer."""

_SYMBOLS = bytes(code for code in range(128) if not chr(code).isalpha() and not chr(code).isspace())


def estimate(text: str) -> float:
    """Prose takes a token for about five characters; digits, punctuation and Chinese take far more."""
    plain = text.encode("ascii", "ignore")
    letters = len(plain.translate(None, _SYMBOLS))
    return letters * 0.2 + (len(plain) - letters) * 0.55 + (len(text) - len(plain)) * 0.75
