"""Template rendering of each JSON value type."""

import json
from urllib.parse import unquote, urljoin, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellwire.notifications.rendering import get_renderer
from bellwire.templates.environment import get_environment
from bellwire.templates.values import format_json, parse_data

NUMBERS = st.from_regex(r"-?[1-9][0-9]{0,30}(\.[0-9]{1,30})?|0\.[0-9]{1,30}", fullmatch=True)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(), values, max_size=3),
    max_leaves=8,
)
LONG_NUMBERS = ["1" + "0" * 400, "1" + "0" * 400 + ".5", "-1" + "0" * 5000, "0." + "0" * 5000 + "1"]
MISSING_FIELDS = [
    "absent",
    "top",
    "o.x",
    "o['x']",
    "o.absent",
    "o.x.y",
    "o.items",
    "o.values",
    "list[0]",
    "list[9]",
]
DATA_WITH_NULLS = '{"top": null, "o": {"x": null, "items": null}, "list": [null]}'


def render_title(template, data):
    """Render `template` as a push title. Unlike an inbox item, a push propagates rendering errors."""
    renderer = get_renderer(json.dumps({"title": template}))
    return renderer.render_push(data if isinstance(data, str) else json.dumps(data))[0]


def render_link(template, **data):
    renderer, text = get_renderer(json.dumps({"title": "-", "link": template})), json.dumps(data)
    assert (
        renderer.render_push(text)[2].get("link")
        == renderer.render_email(text)[2]
        == renderer.render_item(text).link
    )
    return renderer.render_item(text).link


@pytest.mark.parametrize("name", sorted(get_environment("en").filters.keys() - {"length", "count", "plural"}))
def test_filter_missing_input_renders_empty(name):
    assert (
        render_title("".join(f"{{{{ {field} | {name} }}}}" for field in MISSING_FIELDS), DATA_WITH_NULLS)
        == ""
    )


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        *((f"X {operator} 2", "") for operator in ("+", "-", "*", "/", "//", "%", "**")),
        *((f"2 {operator} X", "") for operator in ("+", "-", "*", "/", "//", "%", "**")),
        ("'Hi ' ~ X", "Hi"),
        ("X | default('someone')", "someone"),
        ("X | length", "0"),
        ("X | plural(other='# days')", ""),
        ("'%.2f' | format(X)", ""),
        ("'%(n)d' | format(n=X)", ""),
        ("'%.2f' % X", ""),
        ("'%s of %d' % (1, X)", ""),
        ("'{:.2f}'.format(X)", ""),
        ("'Hi %s!' | format(X)", "Hi !"),
        ("'text' | truncate(X)", ""),
        ("[X is none, X == none, X is defined, X > 0, X == 0]", "[true, true, false, false, false]"),
        ("['a', X, 'b'] | join(', ')", "a, b"),
        ("'a' if X", ""),
    ],
)
def test_expression_treats_null_and_absent_alike(expression, text):
    for field in MISSING_FIELDS:
        assert render_title(f"{{{{ {expression.replace('X', field)} }}}}", DATA_WITH_NULLS) == text, field


def test_join_skips_missing_attributes():
    data = {"items": [{"author": "Bo"}, {"author": None}, {}, {"author": "Di"}]}
    assert render_title("{{ items | map(attribute='author') | join(', ') }}", data) == "Bo, Di"
    assert render_title("{{ items | join(', ', attribute='author') }}", data) == "Bo, Di"
    assert (
        render_title("{% for item in items %}[{{ item.author | upper }}]{% endfor %}", data) == "[BO][][][DI]"
    )


def test_dict_read_methods_are_callable():
    template = "{% for key, value in o.items() %}{{ key }}={{ value }} {% endfor %}{{ o.get('c', 3) }}"
    assert (
        render_title(template + "{{ o.clear() }} {{ o.keys() }}", {"o": {"a": 1, "b": None}})
        == 'a=1 b= 3 ["a", "b"]'
    )


def test_render_type_error_propagates():
    with pytest.raises(TypeError):
        render_title("{{ '%.2f' | format(amount) }}", {"amount": "a lot"})


def assert_digits_preserved(number):
    expressions = [
        "n",
        "'' ~ n",
        "n | string",
        "[n] | join",
        "'%s' | format(n)",
        "n | urlencode",
        "n | tojson",
        "o[0]",
    ]
    title = " ".join(f"{{{{ {expression} }}}}" for expression in expressions)
    renderer = get_renderer(json.dumps({"title": title, "push": {"data": ["n", "o"]}}))
    data = f'{{"n": {number}, "o": [{number}, null]}}'
    title, _, payload, _ = renderer.render_push(data)
    assert title.split() == [number] * len(expressions)
    assert payload == {"n": number, "o": f"[{number}, null]"}
    assert format_json(renderer.render_item(data).data) == data


@given(NUMBERS)
def test_number_renders_with_stored_digits(number):
    assert_digits_preserved(number)


@pytest.mark.parametrize(
    "number", ["19.90", "100.00", "0.00001", "12345678901234567.89", *LONG_NUMBERS], ids=len
)
def test_number_not_representable_as_float_renders_with_stored_digits(number):
    assert_digits_preserved(number)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("n * 3", "59.7"),
        ("(n * 100) | int", "1990"),
        ("n - 19.8", "0.1"),
        ("(n + 0.2 == 20.1, n // 0.1, n % 0.1) == (true, 199, 0)", "true"),
        ("n + 0.1", "20.0"),
        ("n / 1000000", "0.0000199"),
        ("n % 10", "9.9"),
        ("[n == 19.9, n > 19, n is number]", "[true, true, true]"),
        ("[n | int, n | round, [n, 1] | sum, [n, 1] | max]", "[19, 20.0, 20.9, 19.90]"),
        ("'%.3f' | format(n)", "19.900"),
        ("'%(n).1f' % {'n': n}", "19.9"),
        ("'{:,.2f}'.format(n * 100)", "1,990.00"),
    ],
)
def test_decimal_supports_arithmetic_and_formatting(expression, text):
    assert render_title(f"{{{{ {expression} }}}}", '{"n": 19.90}') == text


@pytest.mark.parametrize(
    ("count", "number", "text"),
    [
        ("n", "0.0004", "0.0004"),
        ("n", "1234.50", "1,234.50"),
        ("n", "100.00", "100"),
        ("n", str(10**30), f"{10**30:,}"),
        ("n", "1" + "000" * 1700, "1" + ",000" * 1700),
        ("n / 3", "10", "3.333"),
        ("n / 3", "0.001", "0.000333"),
    ],
    ids=lambda value: value[:12],
)
def test_plural_preserves_number_precision(count, number, text):
    assert render_title(f"{{{{ ({count}) | plural(other='#') }}}}", f'{{"n": {number}}}') == text


@given(NUMBERS, st.sampled_from(["en", "fr", "pl", "ar", "hi", "lv"]))
def test_plural_any_language_preserves_digits(number, language):
    renderer = get_renderer(json.dumps({"title": "{{ n | plural(other='#') }}", "default_locale": language}))
    whole, _, fraction = number.lstrip("-").partition(".")
    digits = "".join(filter(str.isdigit, renderer.render_push(f'{{"n": {number}}}')[0]))
    assert digits == whole + (fraction if fraction.strip("0") else "")


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("name ~ ' has # posts'", "C# fans has 2 posts"),
        ("name + ' has # posts'", "C# fans has 2 posts"),
        ("'%s has # posts' | format(name)", "C# fans has 2 posts"),
        ("name ~ ' has posts'", "C# fans has posts"),
        ("name | replace('#', '♯') ~ ': #'", "C♯ fans: 2"),
        ("'# tagged' if '#' in name else '#'", "2 tagged"),
        ("'# in #general'", "2 in #general"),
    ],
)
def test_plural_replaces_only_template_placeholder(form, text):
    assert render_title(f"{{{{ n | plural(other={form}) }}}}", {"n": 2, "name": "C# fans"}) == text


@given(st.lists(VALUES, max_size=3) | st.dictionaries(st.text(), VALUES, max_size=3) | st.booleans())
def test_boolean_list_and_object_render_as_json(value):
    text = json.dumps(value, ensure_ascii=False)
    assert format_json(parse_data(f'{{"v": {text}}}')["v"]) == text
    for expression in ("v", "'' ~ v", "v | trim", "[v] | join", "'%s' | format(v)"):
        assert render_title(f"{{{{ {expression} }}}}", {"v": value}) == text


def test_field_named_self_renders():
    assert (
        render_title("{{ self }} {{ self | lower }} {{ o.self }}", {"self": "A", "o": {"self": "B"}})
        == "A a B"
    )
    assert render_title("{{ self }}{{ self.x }}", {}) == ""


def test_render_strips_outer_whitespace():
    assert render_title(" {{ a }}", {"a": "\n a  b \n"}) == "a  b"


@given(st.lists(st.text("/\\.%2Ee?#:@ \t", max_size=4) | st.text(), min_size=2, max_size=2))
def test_urlencode_value_stays_in_one_path_segment(values):
    link = render_link("/{{ a | urlencode }}/{{ b | urlencode }}", a=values[0], b=values[1])
    if not values[0] or {".", ".."} & set(values):
        assert link is None
    else:
        address = urlsplit(urljoin("https://app.example/inbox", link))
        assert address.netloc == "app.example"
        assert [unquote(segment) for segment in address.path.split("/")[1:]] == values


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("/{{ v | urlencode }}", "/example.com/x", "/%2Fexample.com%2Fx"),
        ("/a/{{ v | urlencode }}", "../settings", "/a/..%2Fsettings"),
        ("/a/{{ v | urlencode }}?b", "..", None),
        ("{{ v | urlencode }}/a", "..", None),
        ("/{{ v }}", "/example.com", None),
        ("/find?in=/{{ v | urlencode }}", "..", "/find?in=/%2E%2E"),
        (
            "/find?{{ v | urlencode }}",
            {"q": "a b/c", "all": True, "by": None},
            "/find?q=a+b%2Fc&all=true&by=",
        ),
        ("//app.example/{{ v }}", "a", "//app.example/a"),
        ("{{ v }}", "//app.example/a", "//app.example/a"),
    ],
)
def test_link_data_cannot_change_host_or_directory(template, value, expected):
    assert render_link(template, v=value) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("/orders/{{ X }}", None),
        ("/orders/{{ X | urlencode }}/items", None),
        ("/orders/{{ X + 1 }}", None),
        ("{{ '/orders/' ~ X }}", None),
        ("{{ '/orders/' + X }}", None),
        ("{{ '/orders/%s' | format(X) }}", None),
        ("{{ '/orders/%d' % X }}", None),
        ("{{ '/orders/{}'.format(X) }}", None),
        ("/go?to={{ ('/orders/' ~ X) | urlencode }}", None),
        ("/find?{{ {'q': X} | urlencode }}", None),
        ("{% set id = X %}/orders/{{ id }}", None),
        ("/orders/{{ X or X }}", None),
        ("/orders/{{ X | default('') }}", "/orders/"),
        ("/orders/{{ X or 'all' }}", "/orders/all"),
        ("/orders{% if X %}/{{ X }}{% endif %}", "/orders"),
        ("/orders{{ ('/' ~ X if X) | lower }}", "/orders"),
        ("{{ '/a' | default('/orders/' ~ X) }}", "/a"),
    ],
)
def test_link_with_missing_key_is_omitted_unless_handled(template, expected):
    for field in MISSING_FIELDS:
        assert render_link(template.replace("X", field), **json.loads(DATA_WITH_NULLS)) == expected, field


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("[price * 3, 3 * price, price * qty, qty * qty, price * '3']", "[59.7, 59.7, 59.7, 9, 59.7]"),
        ("[price + price, price + 1, 1 + qty, qty + qty, qty + '1']", "[39.8, 20.9, 4, 6, 4]"),
        ("[price - qty, 9 / qty, 7 // qty, 7 % qty, qty % 2, qty ** 2, -qty]", "[16.9, 3.0, 2, 1, 1, 9, -3]"),
        (
            "[price > 5, qty < price, price > '5', price == 19.9, qty in [3]]",
            "[true, true, true, true, true]",
        ),
        (
            "[price == short, code == qty, code == '003', code == '3', qty != 3]",
            "[true, false, true, false, false]",
        ),
        (
            "[[price, qty] | sum, price | round(1), price | int, price | float, qty | abs]",
            "[22.9, 19.9, 19, 19.9, 3]",
        ),
        ("[price, qty] | sort | join(' ') ~ ' ' ~ [price, qty] | max", "3 19.90 19.90"),
        ("'%.2f %d %s' | format(short, qty, code)", "19.90 3 003"),
        ("'%.2f' % short ~ '{:>6.2f} {} {:02}'.format(short, code, qty)", "19.90 19.90 003 03"),
        (
            "[absent | default('2') * 3, qty + absent | default('2'), '%.2f' | format(price) * 2]",
            "[6, 5, 39.8]",
        ),
        ("price * absent", ""),
        ("'*' * qty ~ '-' * 2 ~ '0' * qty ~ qty * name", "***--000AnaAnaAna"),
        ("price ~ qty ~ code", "19.903003"),
        ("name + name + ' ' + qty + '.' + qty + qty", "AnaAna 3.33"),
        ("qty | string + qty | string ~ ('0' + qty)", "3303"),
        ("'Total: ' + number + ' EUR'", "Total: 19.90 EUR"),
        ("[code, code | length, code[:2], {'3': 'a'}[qty]]", '["003", 3, "00", "a"]'),
        ("lines | sum(attribute='price')", "3.5"),
    ],
)
def test_numeric_string_is_number_in_arithmetic_and_text_elsewhere(expression, text):
    data = """{"price": "19.90", "short": "19.9", "qty": "3", "code": "003", "name": "Ana", "number": 19.90,
        "lines": [{"price": "1.25"}, {"price": "2.25"}]}"""
    assert render_title(f"{{{{ {expression} }}}}", data) == text


def test_set_variable_does_not_leak_between_templates():
    renderer = json.dumps({"title": "{% set name = name | upper %}{{ name }}", "body": "{{ name }}"})
    assert get_renderer(renderer).render_push('{"name": "Di"}')[:2] == ("DI", "Di")


@pytest.mark.parametrize(
    ("template", "data", "text"),
    [
        ("[{{ a }}{{ a.b.c }}{{ a + 1 }}{{ a | upper }}{{ range }}]", {}, "[]"),
        ("[{{ a }}{{ a | truncate(9) }}{{ b.c }}]", {"a": None, "b": {"c": None}}, "[]"),
        ("{{ 'many' if n > 1 else 'one' }}", {}, "one"),
        ("{{ order.items }}{{ order.values }}", {"order": {"items": 3}}, "3"),
        ("{{ a }}", {"a": "{{ 7 * 7 }} <b>"}, "{{ 7 * 7 }} <b>"),
        ("[{{ a.__class__ }}]", {"a": "x"}, "[]"),
        ("{{ 1 / n }}", {"n": 0}, ""),
    ],
)
def test_render_missing_or_unsafe_data_is_inert(template, data, text):
    assert get_renderer(json.dumps({"title": template})).render_item(json.dumps(data)).title == text
