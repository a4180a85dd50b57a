"""What OpenAI's two APIs have in common."""

from calltape.tracer.providers.base import StrictLimits, ToolRules, Vendor, bearer

OPENAI = Vendor(
    "openai",
    "OPENAI_BASE_URL",
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    ("openai", "langchain_openai"),
    header_variables=(("OPENAI_ORG_ID", "OpenAI-Organization"), ("OPENAI_PROJECT_ID", "OpenAI-Project")),
    custom_headers_variable="OPENAI_CUSTOM_HEADERS",
)
OPENAI_TOOL_RULES = ToolRules(
    longest_name=64,
    arrays_need_items=True,
    strict_refuses=frozenset({"allOf"}),
    strict_limits=StrictLimits(
        properties=5000, levels=10, characters=120_000, enum_values=1000, long_enum=(250, 15_000)
    ),
)


def key_headers(key: str, query: str) -> dict[str, str]:
    """Makes the header that carries the key. Azure's deployments, known by their query, have one of their own."""
    return {"api-key": key} if key and "api-version=" in query else bearer(key)
