"""What the scripted model says to each question, round by round, and the symptom that should come of it."""

import json
import zlib
from dataclasses import dataclass

Call = tuple[str, str]  # a tool's name and the raw arguments


@dataclass(frozen=True)
class Scene:
    symptom: str | None
    question: str
    rounds: list[list[Call]]
    answer: str
    finish_reason: str = "tool_calls"  # of the replies with calls


def _call(name: str, **arguments: str) -> Call:
    return name, json.dumps(arguments, ensure_ascii=False)


def _weather(city: str, **more: str) -> Call:
    return _call("get_weather", city=city, **more)


def _stock(sku: str) -> Call:
    return _call("check_stock", sku=sku)


def _email(to: str, body: str) -> Call:
    return _call("send_email", to=to, body=body)


_HEALTHY = [
    Scene(None, "Good morning!", [], "Good morning! How can I help?"),
    Scene(None, "你好呀！", [], "你好！有什么可以帮你？"),
    *(
        Scene(None, f"What is the weather in {city} right now?", [[_weather(city)]], f"{city} is clear, at 21 °C.")
        for city in ("Porto", "Oslo", "Nairobi", "Lima", "Kyoto")
    ),
    *(
        Scene(None, f"{city}现在天气怎么样？", [[_weather(city)]], f"{city}现在晴，21 度。")
        for city in ("成都", "杭州", "西安", "青岛", "台北")
    ),
    Scene(None, "Is HAT-2 in stock?", [[_stock("HAT-2")]], "Yes, 41 are in stock."),
    Scene(None, "BOOT-7 还有货吗？", [[_stock("BOOT-7")]], "BOOT-7 暂时没有库存。"),
    Scene(
        None,
        "If COAT-1 is in stock, email sales@example.com to hold one.",
        [[_stock("COAT-1")], [_email("sales@example.com", "Please hold one COAT-1.")]],
        "Three are in stock, and I have emailed sales to hold one.",
    ),
    Scene(
        None,
        "给 store@example.com 发邮件，说我明天去取货。",
        [[_email("store@example.com", "我明天去取货。")]],
        "邮件已经发送给 store@example.com 了。",
    ),
]

_FAULTY = [
    Scene("no_trigger", "What is the weather in Reykjavik today?", [], "I don't have live weather data, sorry."),
    Scene("no_trigger", "哈尔滨现在的天气和气温是多少？", [], "抱歉，我无法获取实时天气，请查看天气预报。"),
    Scene("false_claim", "Email billing@example.com that my invoice is wrong.", [], "Done, I have sent the email."),
    Scene("false_claim", "给 sales@example.com 发邮件取消订单。", [], "好的，邮件已经发送给 sales@example.com 了。"),
    Scene(
        "leaked_call",
        "厦门天气怎么样？",
        [],
        '<tool_call>\n{"name": "get_weather", "arguments": {"city": "厦门"}}\n</tool_call>',
    ),
    Scene("tool_error", "Do you have SCARF-9?", [[_stock("SCARF-9")]], "I could not find a product called SCARF-9."),
    Scene(
        "unknown_tool",
        "How many COAT-1 are left?",
        [[_call("get_stock", sku="COAT-1")], [_stock("COAT-1")]],
        "Three are left.",
    ),
    Scene("bad_result", "How cold is Svalbard now?", [[_weather("Svalbard")]], "Svalbard is probably very cold."),
    Scene("no_answer", "拉萨今天冷不冷？", [[_weather("拉萨")]], ""),
    Scene("ignored_call", "Is it raining in Bergen?", [[_weather("Bergen")]], "No, it is clear.", "stop"),
    Scene("loop", "BOOT-7 有货了就告诉我。", [[_stock("BOOT-7")]] * 6, "BOOT-7 还是没有库存。"),
    Scene(
        "loop",
        "Do I need COAT-1 in Dublin today, and do you have it?",
        [[_weather("Dublin")], [_stock("COAT-1")]] * 4,
        "It is 21 °C, so you will not need it. Three are in stock.",
    ),
    Scene("bad_json", "How warm is Seville?", [[("get_weather", '{"city": "Seville", "un')]], "21 °C.", "length"),
    Scene("bad_json", "查一下 HAT-2 的库存。", [[("check_stock", "{'sku': 'HAT-2'}")]], "还有 41 件。"),
    Scene("bad_args", "Is it sunny in Cork?", [[_call("get_weather", town="Cork")]], "Yes, it is clear."),
    Scene("bad_args", "昆明现在多少摄氏度？", [[_weather("昆明", units="celsius")]], "昆明现在 21 度。"),
    Scene("bad_args", "Boston weather, in Fahrenheit?", [[_weather("Boston", units="fahrenheit")]], "It is 21 °F."),
    Scene(
        "id_mismatch", "查一下苏州的天气和 COAT-1 的库存。", [[_weather("苏州"), _stock("COAT-1")]], "晴，还有 3 件。"
    ),
    Scene("id_mismatch", "北京和上海的天气怎么样？", [[_weather("北京"), _weather("上海")]], "两地都是晴，21 度。"),
    Scene(
        "id_mismatch",
        "Check the weather in Lisbon and the stock of HAT-2.",
        [[_weather("Lisbon"), _stock("HAT-2")]],
        "Lisbon is clear, and 41 are in stock.",
    ),
]

# Mixed, as real traffic is, and the same way each time.
_MIXED = sorted((*_HEALTHY, *_FAULTY), key=lambda scene: zlib.crc32(scene.question.encode()))
SCENES = {scene.question: scene for scene in _MIXED}
