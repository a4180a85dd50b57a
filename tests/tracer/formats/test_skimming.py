import json
import random
from dataclasses import replace

import pytest

from calltape.tracer.formats.spans import otlp
from calltape.tracer.formats.spans.skimming import skim
from calltape.tracer.formats.spans.span import FEW_ATTRIBUTES
from tests.dialects import DIALECTS
from tests.receiving import export, genai_loop, span
from tests.tracer.test_fuzz import SEEDS, mutated

MANY = span(9, {f"key.{number}": number for number in range(FEW_ATTRIBUTES + 1)})
EXPORTS = [export(*spans, MANY) for spans in (genai_loop(), *DIALECTS.values())]


def settled(spans):
    return ascii([replace(each, attributes=dict(each.attributes)) for each in spans])


@pytest.mark.parametrize("document", EXPORTS)
def test_a_standard_export_is_skimmed(document):
    assert settled(skim(json.dumps(document, ensure_ascii=False))) == settled(otlp.from_json(document))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_one_reads_the_same_or_is_left_alone(seed):
    rng = random.Random(seed)
    documents = [mutated(document, rng) for document in EXPORTS * 10]
    skimmed = [(spans, each) for each in documents if (spans := skim(json.dumps(each))) is not None]
    assert 0 < len(skimmed) < len(documents)
    assert [settled(spans) for spans, _ in skimmed] == [settled(otlp.from_json(each)) for _, each in skimmed]


def test_another_spelling_is_left_alone():
    assert skim(json.dumps(export(*genai_loop())).replace("parentSpanId", "parent_span_id")) is None


def test_an_attribute_that_proves_unreadable_is_kept_as_text():
    [each] = skim(json.dumps(export(MANY)).replace('"intValue": 7', '"intValue": ' + "9" * 5000))
    assert (each.attributes["key.6"], each.attributes["key.7"]) == (6, '{"intValue": ' + "9" * 5000 + "}")
