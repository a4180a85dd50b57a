"""What comes from outside is searched in a quicker way than what is captured, and must be masked just the same."""

import json
import random

import pytest

from calltape.tracer.capture.credentials import MASK, SHAPES
from calltape.tracer.capture.redaction import Redactor
from calltape.tracer.masking import project_redactor
from tests.tracer.capture.test_secrets import KEYS, SHAPELESS
from tests.tracer.test_fuzz import SEEDS

SECRETS = [
    *KEYS,
    f"Bearer {SHAPELESS}",
    "postgresql://金:密码@db/app",
    f"https://example.com/?api_key={SHAPELESS}",
    "-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----",
]


@pytest.mark.parametrize("frame", ["{}", "密钥是{}。", "\ud83d {}", "\0\n{}\n"])
@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_masked_whatever_text_is_around_it(secret, frame):
    masked = project_redactor().text(text := frame.format(secret))
    assert MASK in masked
    assert masked == Redactor().text(text)


@pytest.mark.parametrize("redactor", [project_redactor, Redactor])
@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize(
    "secret", ["postgres://kim:hunter2@db/app", "Basic a2lt/hunter2/cGFzcw==", f"bce-v3/ALTAK-hunter2/{SHAPELESS}"]
)
def test_escaped_slashes_hide_no_secret(redactor, depth, secret):
    text, masked = secret, redactor().text(secret)
    for _ in range(depth):
        text = json.dumps({"content": text}).replace("/", "\\/")
    found = redactor().piece(text.encode())
    for _ in range(depth):
        found = json.loads(found)["content"]
    assert found == masked
    assert "hunter2" not in found


def test_a_key_in_the_environment_needs_no_clue(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", SHAPELESS)
    assert project_redactor().text(f"用{SHAPELESS}") == f"用{MASK}"


@pytest.mark.parametrize("server", [{"server_label": "crm", "authorization": "x"}, {"authorization_token": "x"}])
def test_nor_do_an_mcp_servers_credentials(server):
    masked = project_redactor().piece(json.dumps(server).encode())
    assert json.loads(masked) == {name: MASK if value == "x" else value for name, value in server.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_both_searches_suspect_the_same_texts(seed):
    rng, quick, plain = random.Random(seed), project_redactor(), Redactor()
    parts = [*SHAPES, '"server_', '"authorization_token"', *'@/" \n\\密\ud83d', *[SHAPELESS[:8]] * 20]
    texts = ["".join(rng.choices(parts, k=rng.randint(0, 6))) for _ in range(3000)]
    suspected = list(map(plain.suspects, texts))
    assert 0 < sum(suspected) < len(texts)
    assert list(map(quick.suspects, texts)) == suspected
