"""The forms in which other programs save their logs. A new one is a file, and an entry in one of these lists."""

from calltape.tracer.files.forms import (
    bedrock,
    gemini,
    genai,
    glaive,
    langchain,
    langfuse,
    langsmith,
    sharegpt,
    swe_agent,
    tau2,
)
from calltape.tracer.files.forms.base import Container, Dialect

# Where two entries recognise the same thing, the earlier one has it.
CONTAINERS: tuple[Container, ...] = (
    langfuse.CONTAINER,
    langsmith.CONTAINER,
    tau2.CONTAINER,
    swe_agent.CONTAINER,
    bedrock.CONTAINER,
    gemini.CONTAINER,
    glaive.CONTAINER,
)
DIALECTS: tuple[Dialect, ...] = (
    genai.DIALECT,
    gemini.DIALECT,
    bedrock.DIALECT,
    langchain.DIALECT,
    tau2.DIALECT,
    swe_agent.DIALECT,
    sharegpt.DIALECT,
)
