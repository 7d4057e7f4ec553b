"""The step, output and recursion limits of rendering."""

import json
import tracemalloc

import pytest

from bellwire.notifications.rendering import get_renderer
from bellwire.templates.budget import MAX_OUTPUT_BYTES, RenderLimitError

DATA = json.dumps(
    {
        "n": 500_000_000,
        "digits": "500000000",
        "exponent": "1e+999999",
        "text": "a " * 2000,
        "numbers": [1] * 2000,
        "at": "2030-01-01T00:00:00Z",
    }
)
SHARED_TUPLES = "{% set a = (1, 1) %}{% set b = (1, 1) %}" + "{% set a = (a, a) %}{% set b = (b, b) %}" * 40
EXCESSIVE_EXPRESSIONS = [
    *(
        "'*' * n",
        "n * '*'",
        "'*' * digits",
        "[1] * n",
        "'*' * 500000000",
        "'*'.encode() * n",
        "[text] * 2000",
    ),
    *("9 ** n", "digits ** digits", "9 ** (9 ** 9)", "exponent | plural(other='#')"),
    *("'%500000000d' % 1", "'%*d' % (-n, 1)", "'%.*f' | format(n, 1.5)", "'%(a(b))500000000d' % {'a(b)': 1}"),
    *("('%(a)s' * 2000) | format(a=text)", "'%0500000000d'.encode() % 1"),
    *("'{:{}}'.format(1, n)", "'{a:.500000000f}'.format_map({'a': 1.5})", "('{0}' * 2000).format(text)"),
    *("('{:>500000000}' | safe).format(1)", "(text | attr('zfill'))(n)", "(text | safe).ljust(n)"),
    *(
        "text | center(n)",
        "'a' | center(width=500000000)",
        "text | indent(n)",
        "('\\n' * 999) | indent(text)",
    ),
    *("text | replace('', text)", "text | replace(new=text, old='a')", "text.replace('a', text)"),
    *(
        "numbers | join(text)",
        "text.join(text)",
        "text.translate({97: text})",
        "text | wordwrap(1, wrapstring=text)",
    ),
    *("numbers | batch(n, 0) | list", "numbers | batch(digits, 0) | list", "numbers | slice(n) | list"),
    *("1 | round(-n)", "1.5 | round(n, 'ceil')", "1.5 | round(digits, 'floor')", "n.to_bytes(n, 'big')"),
    *("text.ljust(n)", "text.rjust(n)", "text.zfill(n)", "text.center(n)", "'\\t'.expandtabs(tabsize=n)"),
    *("at | local('%500000000Y')", "at | local('%_500000000d')", "text.encode('punycode')"),
    *("(')' * 8000 ~ 'a)') | urlize", "('<>' * 30000) | striptags", "('a' * 16000) | wordwrap(1)"),
    *("numbers | map('center', 9999) | list", "numbers | map(attribute='a', default=text)"),
    *("numbers | map(attribute='a.' * 999) | list", "numbers | select('in', numbers) | list"),
    *("([[1] * 9] * 999) | sum(start=[])", "text | center(n, absent)"),
]
EXCESSIVE_TEMPLATES = [
    *(f"{{{{ {expression} }}}}" for expression in EXCESSIVE_EXPRESSIONS),
    *(f"{{% set a = text %}}{f'{{% set a = a {operator} a %}}' * 40}" for operator in "~+"),
    "{% set a = n %}" + "{% set a = a * a %}" * 40,
    "{% set a = text %}" + "{% set a %}{{ a }}{{ a }}{% endset %}" * 40,
    *(
        SHARED_TUPLES + f"{{{{ {use} }}}}"
        for use in ("a", "a == b", "a is eq b", "{a: 1}", "{}[a]", "{}.get(a)", "a ~ ''")
    ),
    "{% for a in numbers %}{% for b in numbers %}{% endfor %}{% endfor %}",
    "{% for a in numbers %}{% for b in numbers if false %}{% endfor %}{% endfor %}",
    "{% for a in numbers %}{{ text }}{% endfor %}",
    "{% for a in numbers %}" + "literal " * 500 + "{% endfor %}",
    "{% for a in numbers %}{% set b = numbers[1:] %}{% endfor %}",
    "{% for a in numbers recursive %}{{ loop(numbers) if loop.depth < 4 }}{% endfor %}",
    "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% macro f(i) %}{{ f(i - 1) ~ f(i - 1) if i }}{% endmacro %}{{ f(40) }}",
    "{% filter center(n) %}a{% endfilter %}",
    "{{ text }}" * 17,
]
ORDER = {
    "lines": [{"name": f"Article {i}", "price": "19.90", "count": i, "at": "2030-01-01"} for i in range(200)]
}
ORDINARY_TEMPLATES = [
    (
        "{% for l in lines | sort(attribute='name') %}{{ loop.index }}. {{ l.name | title }}, "
        "{{ l.at | local }}: "
        "{{ '%.2f' | format(l.price * l.count) }}{% if not loop.last %}, {% endif %}{% endfor %}",
        ORDER,
    ),
    ("{% for l in lines %}{{ l.count | plural(other='# x') }} of {{ lines | length }}{% endfor %}", ORDER),
    (
        "{{ lines | selectattr('count') | map(attribute='name') | unique | join(', ') }} {{ lines|tojson }}",
        ORDER,
    ),
    ("{% for n in numbers %}{{ n }}{% if not loop.last %}, {% endif %}{% endfor %}", {"numbers": [1] * 5400}),
    ("{{ numbers | sort | join(', ') }}", {"numbers": [1] * 5400}),
    (
        "{{ text | striptags | wordwrap(72) | indent(2) | replace('\\n', '<br>') }}",
        {"text": "a word " * 2300},
    ),
    ("{{ text | urlize }}", {"text": "Please see example.com today. " * 540}),
    ("{{ text | urlencode }}", {"text": "/" * 16_000}),
]


def build_renderer(**spec):
    return get_renderer(json.dumps(spec))


@pytest.mark.parametrize("template", EXCESSIVE_TEMPLATES, ids=lambda template: template[-60:])
def test_render_past_limit_raises_before_allocating(template):
    renderer = build_renderer(title=template, body="{{ n + 1 }}")
    assert renderer.render_item(DATA)[:2] == ("", "500000001")
    tracemalloc.start()
    try:
        with pytest.raises(RenderLimitError, match=r"limit of (35,000 steps|65,536 bytes|64 nested calls)"):
            renderer.render_push(DATA)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("template", "data"), ORDINARY_TEMPLATES, ids=range(len(ORDINARY_TEMPLATES)))
def test_render_ordinary_template_with_largest_data_succeeds(template, data):
    assert len(json.dumps(data)) <= 16_384
    text = build_renderer(title=template).render_push(json.dumps(data))[0]
    assert text
    (key,) = data
    title = f"{{% for item in items %}}{{% set {key} = item.{key} %}}{template}{{% endfor %}}"
    renderer = build_renderer(title="-", digest={"window": 60, "title": title})
    assert renderer.render_push(json.dumps({"items": [data] * 10}), is_digest=True)[0].count(text) == 10


def test_render_large_argument_without_large_result_succeeds():
    renderer = build_renderer(title="{{ 'a' | truncate(n) }} {{ [1] | tojson(n) }} {{ 1 ** n }}")
    assert renderer.render_push(DATA)[0] == "a [1] 1"


@pytest.mark.parametrize(("length", "limit"), [(0, "8,000"), (16_384, "56,000"), (10**6, "488,000")])
def test_render_step_limit_grows_with_data_up_to_digest_size(length, limit):
    with pytest.raises(RenderLimitError, match=f"limit of {limit} steps"):
        build_renderer(title="{{ '*' * 10 ** 9 }}").render_push(json.dumps({"text": "a" * length}))


def test_render_output_limit_counts_utf8_bytes():
    renderer = build_renderer(title="{{ 'é' * n }}")
    assert len(renderer.render_item(json.dumps({"n": MAX_OUTPUT_BYTES // 2})).title) == MAX_OUTPUT_BYTES // 2
    assert renderer.render_item(json.dumps({"n": MAX_OUTPUT_BYTES // 2 + 1})).title == ""


def test_render_past_limit_fails_email_webhook_and_image():
    renderer = build_renderer(title="{{ '*' * n }}")
    with pytest.raises(RenderLimitError):
        renderer.render_email(DATA)
    with pytest.raises(RenderLimitError):
        renderer.render_item(DATA, is_delivery=True)
    with pytest.raises(RenderLimitError):
        build_renderer(title="-", push={"image": "{{ '*' * n }}"}).render_push(DATA)
