"""The whole cost of a reply, in each API. Prices are those of the bundled list, in dollars for a million tokens."""

import genai_prices
import pytest

from calltape.tracer.cost.prices import Prices, Rate
from calltape.tracer.jsontext import dumps
from calltape.tracer.model import Exchange, Recording, Usage
from calltape.tracer.otel.dialect_base import rebuilt
from calltape.tracer.otel.to_spans import span_of
from calltape.tracer.providers import read_reply
from calltape.tracer.reader.conversation import read

SONNET = "claude-sonnet-4-6"  # 3 in, 15 out, 3.75 and 6 for cache writes
ON_BEDROCK = "anthropic.claude-sonnet-4-5-20250929-v1:0"  # the same, and a tenth more in a region
AN_HOUR = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 600}}


def exchange(api, asked, url="http://127.0.0.1:9/v1", **body):
    return Exchange("1" * 16, api, {"model": asked}, url, 200, dumps(body).decode())


def micro_dollars(one, **own):
    cost = Prices(own).cost(read(Recording("a", exchanges=[one])))
    return cost and pytest.approx(cost * 1e6)


def listed(model, provider, context=None, **units):
    price = genai_prices.calc_price(genai_prices.Usage(**units), model, provider_id=provider, price_context=context)
    return float(price.total_price) * 1e6


def claude(**usage):
    return exchange("anthropic", SONNET, content=[], usage={"input_tokens": 100, "output_tokens": 10, **usage})


def reasoned(count):
    return {"completion_tokens_details": {"reasoning_tokens": count}}


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"total_tokens": 150}, Usage(100, 50)),
        ({"total_tokens": 450}, Usage(100, 350)),  # Gemini
        ({"total_tokens": 170, **reasoned(20)}, Usage(100, 70)),  # xAI
        ({"total_tokens": 150, **reasoned(20)}, Usage(100, 50)),  # OpenAI
        (reasoned(200), Usage(100, 250)),
        ({"total_tokens": 950, "cache_read_input_tokens": 800}, Usage(900, 50, 800)),
        ({"prompt_tokens_details": {"cache_creation_input_tokens": 60}}, Usage(100, 50, 0, 60)),
        ({"total_tokens": "many", "completion_tokens_details": []}, Usage(100, 50)),
    ],
)
def test_every_token_is_counted_once(more, expected):
    one = exchange("chat", "grok-4", usage={"prompt_tokens": 100, "completion_tokens": 50, **more})
    assert read_reply(one).usage == expected
    assert micro_dollars(one, **{"*": Rate(1, 10)}) == expected.input_tokens + 10 * expected.output_tokens


def test_reasoning_is_not_added_twice_at_a_host_whose_extractor_adds_it():
    usage = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 170, **reasoned(20)}
    one = exchange("chat", "grok-4", "https://api.x.ai/v1/chat/completions", usage=usage)
    assert micro_dollars(one) == listed("grok-4", "x-ai", input_tokens=100, output_tokens=70)


@pytest.mark.parametrize(
    ("usage", "extra"),
    [
        (AN_HOUR, 400 * 3.75 + 600 * 6),
        ({"server_tool_use": {"web_search_requests": 2}}, 20_000),
        (
            {
                "iterations": [
                    {"type": kind, "input_tokens": 1000, "output_tokens": 100} for kind in ("compaction", "message")
                ]
            },
            4500,
        ),
        (
            {
                "iterations": [
                    {"type": "advisor_message", "model": "claude-haiku-4-5", "input_tokens": 1000, "output_tokens": 0}
                ]
            },
            1000,
        ),
        ({"cache_creation": {"ephemeral_1h_input_tokens": 600}}, 0),  # a part of nothing
        ({"cache_creation": {"ephemeral_1h_input_tokens": -1}, "server_tool_use": "none"}, 0),
    ],
)
def test_what_anthropic_bills_beside_the_totals(usage, extra):
    assert micro_dollars(claude(**usage)) == 450 + extra


def test_own_rates_cover_long_cache_writes_and_searches():
    one = claude(**AN_HOUR, server_tool_use={"web_search_requests": 2})
    assert (
        micro_dollars(one, **{"*": Rate(0, 0, cache_write=1, cache_write_1h=2, web_searches=5)}) == 400 + 1200 + 10_000
    )


def test_the_searches_and_the_tier_of_a_response_are_priced():
    output = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")]
    usage = {"input_tokens": 1000, "output_tokens": 100}
    one = exchange("responses", "gpt-5", output=[*output, {"type": "file_search_call"}], usage=usage)
    plain = listed("gpt-5", "openai", **usage)
    assert micro_dollars(one) == plain + 2 * 10_000 + 2500
    assert micro_dollars(exchange("responses", "gpt-5", usage=usage, service_tier="flex")) == plain / 2


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-flash-preview", 2)])
def test_gemini_pays_for_thoughts_audio_and_grounding(model, searches):
    audio = [{"modality": "AUDIO", "tokenCount": 400}]
    counts = {"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "promptTokensDetails": audio}
    one = exchange(
        "gemini",
        f"models/{model}",
        "https://generativelanguage.googleapis.com/v1beta",
        candidates=[{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}],
        usageMetadata={**counts, "candidatesTokenCount": 5, "thoughtsTokenCount": 95},
    )
    units = {"input_tokens": 1000, "input_audio_tokens": 400, "output_tokens": 100, "web_searches": searches}
    assert micro_dollars(one) == listed(model, "google", **units)


@pytest.mark.parametrize("url", ["http://127.0.0.1:9", "https://bedrock-runtime.us-east-1.amazonaws.com/model"])
@pytest.mark.parametrize(
    ("model", "rate"),
    [
        (f"global.{ON_BEDROCK}", 3),
        (f"us.{ON_BEDROCK}", 3.3),
        (f"arn:aws:bedrock:us-east-1::foundation-model/{ON_BEDROCK}", 3.3),
        (f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/global.{ON_BEDROCK}", 3),
        ("us.meta.llama3-3-70b-instruct-v1:0", 0.72),
    ],
)
def test_bedrock_ids_and_arns_have_bedrocks_price(model, rate, url):
    assert micro_dollars(exchange("bedrock", model, url, usage={"inputTokens": 100, "outputTokens": 0})) == 100 * rate
    served = {"model": "claude-sonnet-4-5-20250929", "usage": {"input_tokens": 100, "output_tokens": 0}}
    assert micro_dollars(exchange("anthropic_bedrock", model, url, **served)) == 100 * rate
    assert micro_dollars(exchange("chat", f"bedrock/{model}", usage={"prompt_tokens": 100})) == 100 * rate


def test_a_model_that_ollama_serves_has_no_hosted_price():
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    assert micro_dollars(exchange("chat", "mistral-nemo", usage=usage)) is not None
    native = exchange("ollama", "mistral-nemo", prompt_eval_count=100, eval_count=10)
    signed = exchange("chat", "mistral-nemo", usage=usage, system_fingerprint="fp_ollama")
    at_its_port = exchange("chat", "mistral-nemo", "http://gpu:11434/v1", usage=usage)
    assert [micro_dollars(one) for one in (native, signed, at_its_port)] == [None] * 3
    assert micro_dollars(native, **{"mistral*": Rate(1, 1)}) == 110


@pytest.mark.parametrize("name", ["cache_write", "cache_creation"])
def test_spans_carry_cache_writes_under_either_name(name):
    span = span_of("0" * 32, claude(**AN_HOUR), content=False)
    assert span.attributes.pop(f"gen_ai.usage.{name}.input_tokens") == 1000
    span.attributes["llm.token_count.total"] = 1200
    assert read_reply(rebuilt(span, [], [], {"content": "Hi."}, "stop").exchange).usage == Usage(1100, 100, 0, 1000)
