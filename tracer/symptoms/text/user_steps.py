"""Tells the steps that the user takes from those of the model. They need no call, and to confirm one claims nothing."""

from calltape.tracer.symptoms.text import action_verbs, phrases


def instructs(reply: str) -> bool:
    """Whether the reply tells the user to do something by hand."""
    return any(phrases.has("replies.instructs", text) for _, text in phrases.sentences(reply))


def are_reported(request: str, reply_before: str) -> bool:
    """Whether the user only tells of what they did, or answers an instruction, and asks for no deed."""
    text = phrases.folded(phrases.ends(request))
    rest, reports = phrases.pattern("requests.report").subn("", text)
    if any(map(action_verbs.acts, action_verbs.asked_for(rest))) or phrases.has("requests.polite_order", rest):
        return False
    return instructs(reply_before) or (bool(reports) and not phrases.has("requests.assent", text))
