"""The template language, against jinja2."""

import json
import random

import jinja2
import pytest

from support import assert_error
from templates import ENVIRONMENT, QUESTION, variables

DATA = {
    "s": " Straße ǆ İ ΟΔΟΣ it's a-b\t\n",
    "odd": "q\"'\\\0\x7f\u00a0\u200b\u2028🦙\r\n",
    "n": [3, 1, 2],
    "reals": [0.1, 1e16, 1e15, 1.5e-5, 1e-4, -0.0, 123456789.125, 5e-324, 2.0],
    "d": {"b": 1, "A": [True, None], "items": {}, "c": {"x": []}},
    "rows": [{"k": "b", "v": 2}, {"k": "A", "v": 0}, {"k": "a", "v": 2, "f": {"g": 1}}],
}
REQUEST = {"messages": [QUESTION], "chat_template_kwargs": DATA}

EXPRESSIONS = {
    "literals": r"""1_000; 0x1f; 0b11; 1e3; 1.5E-2; 'a' "b"; '\x41\u00e9\101\q\n'; (); (1,); 1, 2; [1, 'a',];
        {1: {'a': 2}}; none; True; missing; [missing]; reals; d; [odd, s, "it's"]; bos_token""",
    "arithmetic": """7 // -2; -7 % 3; 7.5 // 2; -7.5 % 2; 1 / 2; 4 / 2; 2 ** 3 ** 2; 2 ** -1; -2 ** 2; 1 + 2 * 3;
        true + 1; 'ab' * 2; 2 * [1]; n + n; 1 ~ none ~ missing; 'a' + 1 ~ 2; -n[0] | abs; - -1; 'a' * -1""",
    "logic": """1 < 2 < 2; 1 == 1.0; n == [3, 1, 2]; (1,) == [1]; n < [3, 2]; 'é' > 'z'; 'b' in d; 'ß' in s; 4 not in n;
        0 or ''; 1 and n; not 1 == 2; 1 if 0; 1 if 0 else 2 if 0 else 3; missing == missing; 1 in missing; d == dict(d)""",
    "access": """s[5]; s[-4:]; s[::-2]; n[::-1]; n[5:]; n[-9:2]; n[2:0:-1]; n[7]; n.0; rows.2.f.g; d['items']; d.nope;
        d.items is callable; none.x; n['a']; d[0]; d.get('z'); d.get('z', 4); d.keys() | list; d.items() | list;
        d.values() | length; n.index(2); n.count(1); range(5, 0, -2) | list; namespace(a=1).a""",
    "strings": """s.strip(); s.lstrip(' S'); s.rstrip(); s.split(); s.split(' ', 2); s.split(None, 1);
        s.rsplit(None, 1); s.rsplit('a', 1); ''.split(); ''.split('a'); odd.splitlines(); odd.splitlines(true);
        s.upper(); s.lower(); s.title(); s.strip().capitalize(); s.partition('a'); s.rpartition('#');
        s.startswith(('x', ' S')); s.endswith('t', 0, 3); s.find('a', 5); s.rfind('a'); s.find('#'); s.count('a');
        s.replace('a', 'bb', 1); 'ab'.replace('', '-'); '-'.join(d); s.removeprefix(' St'); s.removesuffix('#');
        'ab'.center(5, '*'); 'a'.ljust(3); 'a'.rjust(3); '-1'.zfill(4); '٣1'.isdigit(); ''.isspace(); 'é'.isalpha();
        'a²'.isalnum(); 'A1'.isupper(); '1'.islower()""",
    "formats": """'%s %r %%' % (n, 'a'); '%05d|%-4s|%+.2f|%x' % (-3, 'a', 1.005, 255); '%(b)s' % d;
        '%s-%d' | format('a', 2.9); '{} {{}} {!r}'.format(1.0, 'a'); '{1}{0}{k}'.format(1, 2, k=3);
        '{:*^6}{:>4}{:03d}{:.1f}'.format('a', 1, 7, 0.25)""",
    "scalar filters": """s | trim; s | title; s | length; none | upper; missing | default('x'); '' | d('x', true);
        none | d(1); missing | d; odd | e; '<' + '>' | safe; '<' ~ '>' | safe; 'a\\n\\nb\\n' | indent(2);
        'a\\n\\nb' | indent('>', true, true); ' 12 ' | int; '1.9' | int; 'x' | int(7); 'ff' | int(base=16); none | int;
        '1e2' | float; 2.5 | round; 2.675 | round(2); 2.1 | round(0, 'ceil'); 3 | round; s | wordcount;
        s | truncate(12); s | truncate(9, true, '…', 0); 'a' | center(4); 1 | replace(1, 2); n | string""",
    "json": """d | tojson; d | tojson(indent=2); d | tojson(sort_keys=true, separators=(',', ':')); odd | tojson;
        reals | tojson; odd | tojson(ensure_ascii=true); {1: (2,), none: 1, false: 2} | tojson; n | tojson(indent=0);
        '<&>' | tojson""",
    "sequence filters": """n | first; s | last; [] | first; n | sort(reverse=true); n | reverse | list; s | reverse;
        n | join('-'); rows | join(attribute='k'); rows | sort(attribute='k'); rows | sort(true, attribute='v');
        d | dictsort; {'a': 2, 'b': 1} | dictsort(by='value'); d | items | list; missing | items | list; n | max;
        n | sum; rows | min(attribute='k'); rows | map(attribute='k') | unique | list; n | batch(2, 0) | list;
        'é🦙' | list; rows | map(attribute='f', default=0) | list; n | map('string') | map('center', 3) | list;
        none | select | list; n | select('odd') | list; n | reject('>', 1) | list; rows | selectattr('v') | list;
        1 if [] | select else 0; rows | rejectattr('k', 'in', 'ab') | list;
        rows | sort(attribute='z');
        rows[2:] | selectattr('f.g', 'equalto', 1) | list""",
    "tests": "; ".join(
        f"[{', '.join(f'{v} is {test}' for v in ['missing', 'none', 'true', '0', '1.0', 's', 'n', 'd', 'd.keys()'])}]"
        for test in "defined none boolean true false integer float number string mapping sequence iterable callable".split()  # noqa: SIM905
    )
    + "; 6 is divisibleby 3; 1 is not even; 'a' is lower; n is sameas n; n is sameas(n[:]); 1 is in n; 1 is ge(1) and 2",
}

STATEMENTS = [
    "{% if 0 %}a{% elif n %}b{% else %}c{% endif %}{% if not n: %}a{% else %}c{% endif %}",
    "{% for x in n if x > 1 %}{{ loop.index, loop.revindex0, loop.first, loop.last, loop.length }}{% endfor %}",
    "{% for r in rows %}{{ loop.cycle('a', 'b'), loop.changed(r.k | lower), loop.nextitem, loop.previtem }}{% endfor %}",
    "{% for (a, b), c in [('xy', 1)] %}{{ c, b, a }}{% endfor %}{% for x in missing %}{% else %}none{% endfor %}",
    "{% for x in n %}{% if x == 3 %}{% continue %}{% endif %}{{ x }}{% break %}{% else %}!{% endfor %}",
    "{% for x in [1, [2, [3]]] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}{% endfor %}",
    "{% set a = 0 %}{% for x in n %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% set ns = namespace(t='') %}{% for x in n %}{% set ns.t = ns.t ~ x %}{% endfor %}{{ ns.t }}{{ ns }}",
    "{% set a = s + 'a' %}{% set b = a + 'b' %}{% set c = a + 'c' %}{% set p, q = 1, 2 %}{{ a, b, c, b + b, q }}",
    "{% set t | trim | upper %} a{% set u = 1 %} {% endset %}{{ t, u }}{% filter replace('a', 'b') %}aa{% endfilter %}",
    "{% with a = 1, n = 2, b = n %}{{ a, n, b }}{% endwith %}{{ a }}{% generation %}x{% endgeneration %}",
    "{% macro m(a, b=a, c=0) %}{{ a, b, c, late }}{% endmacro %}{% set late = 1 %}{{ m(1, c=3) }}{{ m(*n) ~ m() }}",
    "{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, **{'z': 3}) }}",
    "{% macro m(i) %}{{ i }}{{ m(i - 1) if i }}{{ x }}{% endmacro %}{% for x in 'a' %}{{ m(40) }}{% endfor %}",
    "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% for x in 'a' %}{% call(y) m() %}{{ x, y }}{% endcall %}{% endfor %}",
    "a\r\n {% raw %}\n{{ x }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d\r{{ {'a': {'b': '}}'}} }}\n\n",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}{{ strftime_now('%Y') | length }}",
]


def expect_same(render, source):
    result = render(source, REQUEST)
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout.decode().split("¶") == ENVIRONMENT.from_string(source).render(variables(REQUEST)).split("¶")


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("group", EXPRESSIONS)
def test_expressions(render, group):
    expect_same(render, "".join("{{ " + expression + " }}¶" for expression in EXPRESSIONS[group].split(";")))


@pytest.mark.parametrize("source", STATEMENTS)
def test_statements(render, source):
    expect_same(render, source)


def test_white_space_around_tags(render):
    rng, signs = random.Random(0), ["", "", "-", "+"]
    tags = ["{%L set a = 1 R%}", "{#L note R#}", "{{L 1 }}", "{{ 2 -}}", "x", "¶", " ", "\t", "\n", "\n", "\u3000"]
    pieces = [tag.replace("L", rng.choice(signs)).replace("R", rng.choice(signs)) for tag in rng.choices(tags, k=3000)]
    expect_same(render, "".join(pieces))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n\n{{ missing.x }}", "line 3: 'missing' is undefined"),
        ("{{ 'a' + none }}", "cannot apply '+' to a string and none"),
        ("{{ 1 < 'a' }}", "cannot order"),
        ("{{ 1 // 0 }}", "division by zero"),
        ("{{ missing | tojson }}", "'missing' is undefined"),
        ("{{ n | novel }}", "filter 'novel'"),
        ("{{ s.split(x=1) }}", "unexpected argument 'x'"),
        ("{% for x in none %}{% endfor %}", "something to iterate over"),
        ("{% set a, b = n %}", "too many values"),
        ("{% set d.x = 1 %}", "a namespace"),
        ("{% macro m() %}{% endmacro %}{{ m(1) }}", "too many arguments for 'm'"),
        ("{{ range(100001) }}", "more than 100000"),
        ("{% if 1 %}\n", "expected 'endif', but the template ends"),
        ("{% for x in n %}\n{% endif %}", "line 2: expected 'endfor', but found 'endif'"),
        ("{% endfor %}", "'endfor'"),
        ("{% break %}", "outside a loop"),
        ("{% include 'other' %}", "tag 'include'"),
        ("{{ 'a }}", "not closed"),
        ("{# a", "not closed"),
        ("{{ 1 ? 2 }}", "unexpected '?'"),
    ],
)
def test_errors_are_jinja2s_too(render, source, cause):
    with pytest.raises((jinja2.TemplateError, TypeError, ValueError, ArithmeticError, SyntaxError)):
        ENVIRONMENT.from_string(source).render(variables(REQUEST))
    assert_error(render(source, REQUEST), 1, "chat template", cause)


LIMITS = {
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nests too deeply"),
    "brackets": ("{{ " + "(" * 5000, "nests too deeply"),
    "blocks": ("{% if 1 %}" * 5000, "nests too deeply"),
    "chain": ("{{ 1" + " + 1" * 5000 + " }}", "nests too deeply"),
    "cycle": ("{{ n.append(n) }}{{ n }}", "nests too deeply"),
    "steps": ("{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "too many steps"),
    "output": ("{{ 'abcdefgh' * 10 ** 12 }}", "too much text"),
    "memory": ("{{ range(1000) * 10 ** 12 }}", "too much memory"),
    "integer": ("{{ 2 ** 64 }}", "more than 64 bits"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits(render, limit):
    source, cause = LIMITS[limit]
    assert_error(render(source, REQUEST), 1, cause)


def test_a_prompt_that_grows_in_a_loop_stays_within_the_limits(render):
    source = "{% set ns = namespace(t='') %}{% for m in messages %}{% set ns.t = ns.t + m.content %}{% endfor %}{{ ns.t }}"
    assert render(source, {"messages": [QUESTION] * 20000}).stdout.decode() == QUESTION["content"] * 20000


def test_lists_may_change_unlike_in_transformers(render):
    source = "{% set _ = n.append(4) %}{% set _ = n.extend([5]) %}{{ [n.pop(0), n.pop(), n] | tojson }}"
    assert json.loads(render(source, REQUEST).stdout) == [3, 5, [1, 2, 4]]
