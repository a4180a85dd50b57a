"""Names what went wrong in a conversation. No rule needs a model, a network or an expected answer."""
