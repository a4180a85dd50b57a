"""The hits of a search in listed conversations. They are cut from the masked recordings, and never from the index."""

from collections.abc import Sequence

from calltape.tracer.model import Recording
from calltape.tracer.reader.conversation import read
from calltape.tracer.redaction.redactor import Redactor
from calltape.tracer.reports.retrieval import masked_recordings
from calltape.tracer.search.hits import Hit, hits
from calltape.tracer.store.database import Store
from calltape.tracer.store.queries import Summary

_LISTED = 3  # hits of one conversation


def listed_hits(store: Store, redactor: Redactor, summaries: Sequence[Summary], search: str) -> dict[str, list[Hit]]:
    """Gives the best hits by conversation id."""
    readable = {summary.id: summary for summary in summaries if search and summary.status != "damaged"}
    found = {}
    for name, recording in masked_recordings(store, list(readable), redactor):
        if isinstance(recording, Recording):
            conversation = read(recording)
            conversation.findings = readable[name].findings + readable[name].muted_findings
            found[name] = hits(conversation, search, _LISTED)
    return found
