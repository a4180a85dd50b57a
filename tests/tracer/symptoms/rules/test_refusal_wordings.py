"""Each provider's way of saying that the context is full or the credit is spent."""

import json

import pytest

from tests.held import refusal
from tests.tracer.symptoms.scenes import QUESTION, diagnose, exchange, recorded

QUOTA = "You exceeded your current quota, please check your plan and billing details."


def upstream(message, status=400):
    return refusal("Provider returned error", status, metadata={"raw": json.dumps({"error": {"message": message}})})


def bare(status, **body):
    return {"status": status, "json": body}


TOO_LONG = {
    "openai": refusal("Input tokens exceed the configured limit of 272000 tokens."),
    "anthropic": refusal("input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000"),
    "gemini": refusal("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."),
    "xai": bare(400, error="This model's maximum prompt length is 131072 but the request contains 537812 tokens."),
    "groq": refusal("Please reduce the length of the messages or completion."),
    "openrouter": upstream("prompt is too long: 213462 tokens > 200000 maximum"),
    "openrouter, in status 200": upstream("prompt is too long: 213462 tokens > 200000 maximum", 200),
    "mistral": bare(400, message="Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
    "deepseek": refusal("This model's maximum context length is 65536 tokens."),
    "moonshot": refusal("Invalid request: Input token length too long, total message size 5 exceeds limit 2"),
    "zhipu": refusal("Prompt exceeds max length", code="1261"),
    "zhipu, in Chinese": refusal("Prompt 超长", code="1261"),
    "dashscope": bare(400, code="InvalidParameter", message="Total message token length exceed model limit (1000)."),
    "bedrock": bare(400, message="Too many input tokens. Max input tokens: 8192, request input token count: 9000"),
    "vllm": refusal("The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
    "llama.cpp": refusal("try increasing it", 500, code=500, type="exceed_context_size_error"),
    "ollama": bare(400, error="prompt too long; exceeded max context length by 12 tokens"),
    "lm studio": bare(400, error="Trying to keep the first 9000 tokens when context overflows."),
}
NO_CREDIT = {
    "openai": refusal(QUOTA, 429, type="insufficient_quota"),
    "openai, hard limit": refusal("Billing hard limit has been reached", code="billing_hard_limit_reached"),
    "anthropic": refusal("Your credit balance is too low to access the Anthropic API."),
    "anthropic, limit": refusal("You have reached your specified API usage limits."),
    "gemini": refusal("Your prepayment credits are depleted.", 429, code="RESOURCE_EXHAUSTED"),
    "xai": bare(429, error="Your team has either used all available credits or reached its monthly spending limit."),
    "groq": refusal("Organization has blocked API access.", code="blocked_api_access"),
    "openrouter": refusal("This request requires more credits, or fewer max_tokens.", 402),
    "openrouter, upstream": upstream("Your credit balance is too low."),
    "deepseek": refusal("Insufficient Balance", 402),
    "moonshot": refusal("Your account is suspended.", 429, type="exceeded_current_quota_error"),
    "zhipu": refusal("余额不足或无可用资源包,请充值。", 429, code="1113"),
    "dashscope": bare(
        400, code="Arrearage", message="Access denied, please make sure your account is in good standing."
    ),
    "dashscope, free": refusal("Free allocated quota exceeded.", 429, code="insufficient_quota"),
    "bedrock": bare(403, message="Model access is denied due to INVALID_PAYMENT_INSTRUMENT."),
}
OTHERS = {
    "gemini": ("rate_limit", refusal(f"{QUOTA} See https://ai.google.dev/gemini-api/docs/rate-limits.", 429)),
    "dashscope": ("rate_limit", refusal(f"{QUOTA} See error-code#token-limit", 429, code="insufficient_quota")),
    "bedrock": ("rate_limit", bare(429, message="Too many tokens, please wait before trying again.")),
    "moonshot": ("rate_limit", refusal("max RPM: 3, recharge for more", 429, type="rate_limit_reached_error")),
    "anthropic": ("refused", refusal("max_tokens: 99999 > 64000, the maximum allowed number of output tokens")),
    "gemini, key": ("auth", refusal("API key not valid. Please pass a valid API key.")),
}


def finding_of(answer):
    (finding,) = diagnose(recorded(exchange("chat", [QUESTION], answer)))
    return finding


@pytest.mark.parametrize("provider", TOO_LONG)
def test_a_full_context(provider):
    finding = finding_of(TOO_LONG[provider])
    assert (finding.cause, finding.side, "Retry" in finding.remedy) == ("context_length", "host", False)


@pytest.mark.parametrize("provider", NO_CREDIT)
def test_a_spent_credit(provider):
    finding = finding_of(NO_CREDIT[provider])
    assert (finding.cause, finding.remedy[:10]) == ("auth", "Add credit")


@pytest.mark.parametrize("provider", OTHERS)
def test_what_only_sounds_like_them(provider):
    finding = finding_of(OTHERS[provider][1])
    assert (finding.cause, "Add credit" in finding.remedy) == (OTHERS[provider][0], False)


def test_a_quota_for_a_day_is_not_waited_for():
    finding = finding_of(refusal("Rate limit exceeded: free-models-per-day. Add 10 credits to unlock more.", 429))
    assert (finding.cause, "once the quota has been reset" in finding.remedy) == ("rate_limit", True)


@pytest.mark.parametrize("answer", [TOO_LONG["gemini"], TOO_LONG["openrouter"], NO_CREDIT["openai"]])
def test_the_key_is_that_of_the_status_alone(answer):
    assert finding_of(answer).key == finding_of(refusal("No.", answer["status"])).key


def test_the_words_behind_a_gateway_are_shown():
    assert "Provider returned error: prompt is too long" in finding_of(TOO_LONG["openrouter"]).message
