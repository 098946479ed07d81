"""The template interpreter against jinja2, its literal spans, its errors and its limits."""

import json
import subprocess
from datetime import datetime

import jinja2.ext
import jinja2.sandbox
import pytest

ARGUMENT, FORMAT, LIMIT = 1, 6, 10


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("unchanged"), [], [], body)

    def unchanged(self, caller):
        return caller()


def reference(source, variables):
    """Renders with jinja2, set up as transformers sets it up."""

    def refuse(message):
        raise jinja2.TemplateError(message)

    def dump(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        layout = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
        return json.dumps(value, ensure_ascii=ensure_ascii, **layout)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = dump
    environment.globals.update(raise_exception=refuse, strftime_now=datetime.now().strftime)
    return environment.from_string(source).render(variables)


VARIABLES = {
    "s": "  Héllo, wörld 世界\n",
    "odd": "q\"'\\ <&> \t\0\x1f\x7f\xa0\u2028\U0001f600",
    "n": [3, 1, 2],
    "words": ["b", "A", "a", "C"],
    "floats": [0.1, 1.0, -0.0, 1e16, 1e15, 1.5e-5, 0.0001, 1 / 3, 1e300, 5e-324],
    "d": {"z": 1, "a": [True, None, 2.5], "e": {}, "l": []},
    "schema": {"type": "array", "items": {"type": "string"}, "pop": 1},
    "nil": None,
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "<think>\nhm\n</think>\n\nYes", "calls": [{"id": 7}]},
        {"role": "user", "content": "Bye"},
    ],
}


@pytest.fixture(scope="module")
def render(build):
    command = [build / "tests/bin/render_template"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call(source, request=VARIABLES, **more):
            job = {"source": source, "request": request, **more}
            process.stdin.write(json.dumps(job).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield call
    assert process.returncode == 0


EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 3 ** 2, 2 ** -1, -2 ** 2, 7.5 // 2, -7.5 % 2
1_000, 0x1f, 0b11, 0o17, 1e3, 1.5E-2, true + true, +1, - -1, [[1, 2]].0.1
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'b', [1, 2] <= [1, 3], (1,) == [1], d == d.copy()
0 or '' or 'x', 1 and [] and 2, not 1 == 2, not not nil, 1 if 0 else 2 if 0 else 3, (1 if 0)
'a' ~ 1 ~ nil ~ missing ~ 2 * 3, 'a' 'b' + "c", 'ab' * 2, 2 * [1], 'a' * -1, (1,) + (2,), ()
'wö' in s, 4 not in n, 'z' in d, 1 in missing, missing in n, missing == missing, missing != nil
'\n\t\\\'\"\x41\u00e9\U0001F600\101\d', '}}', "%}", {'a': {'b': 1}}, {1: 2, 1.0: 3,}, [1,]
floats, d, [odd], [missing], "it's", d.items(), d.keys(), d.values(), range(3), range(5, 0, -2)
s[3], s[-2], s[99], s[2:5], s[::-1], s[-4:], s[5:2], s[1:9:3], n[::-1], n[1:], n[-9:9], n[2:0:-1]
n[3], n[-4], n['x'], nil.x, nil[0], d.missing, d['a'][2], (1, 2, 3)[1:], messages[-1].role
schema.items is callable, schema['items'], schema.pop, schema['pop'], d['items'] is defined
d.get('z'), d.get('y'), d.get('y', 5), n.index(2), n.count(1), n.append is defined
dict(a=1, **{'b': 2}), dict([('a', 1)]), dict(d, z=2), namespace({'a': 1}, b=2), range(*n[1:])
s.strip(), s.lstrip(), s.rstrip('\n界'), s.strip(''), '\u3000\x1cx\x85'.strip(), s | trim(' H')
s.split(), s.split(none, 1), s.rsplit(none, 1), s.split('l'), s.rsplit('l', 1), ''.split(',')
'a\r\nb\n\nc\u2028'.splitlines(), 'a\nb'.splitlines(true), s.partition('l'), s.rpartition('?')
s.startswith('  H'), s.endswith(('x', '\n')), s.startswith('H', 2), s.removeprefix('  ')
s.find('w'), s.rfind('l'), s.find('l', 6), s.find('?'), s.index('世'), s.count('l'), s.count('')
s.replace('l', 'L', 2), 'aé'.replace('', '-'), 'aa'.replace('a', ''), 121 | replace(1, 3)
s.upper(), s | lower, "they're a-b".title(), "they're a-b" | title, 'aB' | capitalize, nil | upper
'straße'.upper(), 'ΟΔΟΣ İ'.lower(), 'a1'.islower(), '12'.isdigit(), ''.isalpha(), ' '.isspace()
'é'.ljust(3, '.'), 'a'.rjust(3), 'ab'.center(5), 'a' | center(4), '-5'.zfill(4), '-'.join(words)
'<{}|{}>{{}}'.format(1, s), '{1}{0}{k!r}'.format('a', 'b', k='c'), '{:*^6}{:03d}'.format('x', -4)
'{:.2f} {:>4} {:x}'.format(2.675, 'é', 255), '%s=%05.1f%% %-3d|%r' % ('a', 2.25, 4, 'b')
'%(z)s' % d, '%s' % n, '%s-%s' | format(1, 2), '%(a)d' | format(a=1)
d | tojson, d | tojson(indent=2), d | tojson(indent=0), d | tojson(sort_keys=true), floats | tojson
odd | tojson, odd | tojson(true), d | tojson(separators=(',', ':')), {1: (2,), none: 0} | tojson
'<'|safe + '<', odd + '&'|safe, '<'|safe ~ '<', odd | e | e, '<' | e | forceescape, s is escaped
missing | default('x'), nil | d('x'), '' | default('x', true), missing | default, nil | string
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true), '' | indent
'one two three four' | truncate(9), 'one two three four' | truncate(9, true, '~', 0), s | truncate
' 12 ' | int, '1.9' | int, 'x' | int(7), nil | int, -2.9 | int, '0x1F' | int(base=16), '' | int
'7' | int(base=1), '7' | int(base=37), n | sort(attribute='absent'), '{:3}'.format(true)
'1e3' | float, 'x' | float, 2 | float, -3 | abs, -1.5 | abs, 2.5 | round, 2.675 | round(2)
2.1 | round(0, 'ceil'), 7 | round, 1250 | round(-2), 2.99 | round(1, 'floor')
s | length, d | count, missing | length, 'aé' | list, d | list, n | first, s | last, [] | first
n | reverse | list, s | reverse, n | join, n | join(', '), messages | join('/', attribute='role')
d | items | list, missing | items | list, d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value')
words | sort, words | sort(true), words | sort(case_sensitive=true), words | unique | list
messages | sort(attribute='role,content') | map(attribute='content') | list
n | min, words | max, [] | max, n | sum, [n, n] | sum(start=[]), messages | min(attribute='role')
words | map('upper') | list, words | map('replace', 'a', 'x') | join, nil | map('upper') | list
messages | map(attribute='calls', default=0) | list
messages[2:3] | map(attribute='calls.0.id') | sum
n | select('odd') | list, n | reject('>', 1) | list
[0, 1] | select | list, n | select('in', [1]) | list
messages | selectattr('role', 'equalto', 'user') | list, messages | rejectattr('calls') | list
'true' if [] | select else 'false', 4 is divisibleby 2, 3 is not even, 1 is in n, nil is sameas none
'a' is lower, 'A1' is upper, 'trim' is filter, 'nope' is test, 1 is lt 2, 0 is sameas false
strftime_now('%d %b %Y, %B %-d %%%z é'), strftime_now is defined
""".strip().splitlines()

KINDS = "defined undefined none boolean integer float number string mapping sequence iterable"
STATEMENTS = [
    "",
    "a\n\n",
    "a\r\nb\rc { } {{ 'x\r\ny' }}\r\n",
    "  {% if 1 %}\n  a\n\t{% endif %}  \n b {% if 1 %} {% endif %}\n {{ 1 }}\n  {# c #}\nd",
    "a \n {%- if 1 -%} \n b \n {%+ endif +%}\n c {{- 1 -}} \n {#- x -#} d\n {#+ y +#}\n{{+ 2 }}",
    "{% if 1 %}\n  {% if 1 %}\n\nx{% endif %}{{ 1 }}  {% endif %}{#-#} a {##}",
    " {% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% for x in n %}{% if x == 1 %}a{% elif x == 2 %}b{% else %}c{% endif %}{% endfor %}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for x in [1, 1, 2] %}{{ loop.changed(x) }}{% endfor %}",
    "{% for k, v in d.items() if v %}{{ k }}{{ loop.last }}{% endfor %}",
    "{% for a, (b, c) in [[1, 'xy']] %}{{ c, b, a }}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}",
    "{% for x in n %}{% break %}{% else %}c{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% endif %}{% if x > 4 %}{% break %}"
    "{% endif %}{% for y in n %}{% break %}{% endfor %}{{ x, loop.index }}{% endfor %}",
    "{% for x in [1, [2, [3]]] recursive %}"
    "{{ loop(x) if x is iterable else loop.depth }}{% endfor %}",
    "{% set t = 0 %}{% for x in n %}{% set t = t + x %}{{ t }}{% endfor %}{{ t }}{{ x }}",
    "{% for x in n %}{% if loop.first %}{% set y = 1 %}{% endif %}[{{ y }}]{% endfor %}",
    "{% set ns = namespace(done=false) %}"
    "{% for x in n if not ns.done %}{{ x }}{% set ns.done = x == 1 %}{% endfor %}",
    "{% set a = s ~ 'x' %}{% set b = a ~ 'y' %}{% set c = a ~ 'z' %}{{ a, b, c }}",
    "{% set a = [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{{ a, b, c, b + b }}",
    "{% set g = n | select %}{{ g | first, g | list, g | list }}",
    "{% set a, b = 1, 2 %}"
    "{% set c | upper | trim %} x{{ a }}{% set b = 5 %} {% endset %}{{ b, c }}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c, late }}{% endmacro %}{% set late = 1 %}"
    "{{ m(1) }}{{ m(1, c=3) | length }}{% for late in n %}{{ m(b=0, a=late) }}{% endfor %}",
    "{% macro m(s) %}{{ s is defined, varargs, kwargs }}{% endmacro %}{{ m() }}{{ m(1, 2, k=3) }}",
    "{% macro f(x) %}{{ x }}{{ f(x - 1) if x }}{% endmacro %}{{ f(40) }}",
    "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(x) m() %}{{ x, n }}{% endcall %}",
    "{% filter upper %}a{{ s }}{% endfilter %}",
    "{% with n = 1, m = n %}{{ n, m }}{% endwith %}{{ n }}",
    "{% generation %}\n{% set q = 1 %}{{ q }}\n  {% endgeneration %}\n[{{ q }}]",
    "{% if false %}{{ 1 | unheard_of }}{% endif %}{{ 1 is unheard_of() if false }}",
    "{{ messages[2].content.split('</think>')[0].rstrip('\\n').split('<think>')[-1] }}",
    *(
        "{% for x in [missing, nil, true, 0, 1.0, '', [], (), {}, range(1), d.keys(), n | select,"
        " namespace()] %}{{ x is " + kind + " }}{% endfor %}"
        for kind in [*KINDS.split(), "callable", "true", "false"]
    ),
]
SOURCES = ["{{ " + line + " }}" for line in EXPRESSIONS] + STATEMENTS


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("source", SOURCES)
def test_renders_as_jinja2_does(render, source):
    before = reference(source, VARIABLES)
    result = render(source)
    # The date may turn between the two.
    assert result.get("text") in (before, reference(source, VARIABLES)), result


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("raise_exception('no ' ~ 1)", "no 1"),
        ("missing.x", "'missing' is undefined"),
        ("'a' + d.absent", "'absent' is undefined"),
        ("missing | tojson", "'missing' is undefined"),
        ("'a' + nil", "a string and none"),
        ("'a' in nil", "got none"),
        ("1 in s", "expected a string"),
        ("1 < 'a'", "in order"),
        ("1 // 0", "by zero"),
        ("nil | length", "got none"),
        ("nil[1:]", "got none"),
        ("n | select | length", "a generator"),
        ("n.append(1)", "'append' is undefined"),
        ("d.update({})", "'update' is undefined"),
        ("s | items | list", "expected a dict"),
        ("s.split('')", "separator"),
        ("n[::0]", "zero"),
        ("s | trim(1, 2)", "does not take"),
        ("s.replace('a')", "needs its argument 'new'"),
        ("'{} {}'.format(1)", "no value"),
        ("'%s' % (1, 2)", "more values"),
        ("1 | unheard_of if true", "no filter named 'unheard_of'"),
    ],
)
def test_fails_where_jinja2_raises(render, expression, words):
    source = "a\n\n{{ " + expression + " }}"
    with pytest.raises((jinja2.TemplateError, TypeError, ValueError, ArithmeticError, IndexError)):
        reference(source, VARIABLES)
    result = render(source)
    assert result["status"] == ARGUMENT
    assert result["message"].startswith("line 3: ") and words in result["message"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ 1\n\n", "never closed with '}}'"),
        ("{{ 'a }}\n\n", "string is never closed"),
        ("{# a\n\n", "comment is never closed"),
        ("{% raw %}\n\n", "endraw"),
        ("{% if 1 %}\n\na", "endif"),
        ("{% for x in n %}\n\n", "endfor"),
        ("{% for x in n %}{% endif %}", "'endif' is unknown, or out of place"),
        ("{% for x n %}{% endfor %}", "expected 'in'"),
        ("{% break %}", "inside a loop"),
        ("{% set 1 = 2 %}", "expected a name"),
        ("{% %}", "expected a name"),
        ("{{ }}", "expected an expression"),
        ("{{ 1 + }}", "expected an expression"),
        ("{{ a b }}", "the end of the tag"),
        ("{{ [1 2] }}", "expected ']'"),
        ("{{ f(a=1, 2) }}", "named argument"),
        ("{{ a ? b }}", "character '?'"),
        ("{{ '\\u12' }}", "escape"),
        ("{{ 1 | unheard_of }}", "no filter named"),
    ],
)
def test_a_malformed_template_is_refused_with_its_line(render, source, words):
    source = "{# one\r\ntwo #}\n" + source
    with pytest.raises((jinja2.TemplateSyntaxError, SyntaxError)):
        reference(source, VARIABLES)
    result = render(source)
    assert result["status"] == FORMAT
    assert result["message"].startswith("line 3: ") and words in result["message"]


def test_a_cut_off_template_fails_or_renders_as_in_jinja2(render):
    for source in STATEMENTS[3:30]:
        for length in range(0, len(source), 3):
            result = render(source[:length])
            if "text" in result:
                assert result["text"] == reference(source[:length], VARIABLES)
            else:
                assert result["message"].startswith("line ")


def repeated(statement, start, times=100000):
    return (
        f"{{% set ns = namespace(x={start}) %}}"
        f"{{% for i in range({times}) %}}{{% set ns.x = {statement} %}}{{% endfor %}}"
    )


LIMITS = {
    "source": ("a" * (2**20 + 1), "1 MiB"),
    "brackets": ("{{ " + "(" * 5000 + ")" * 5000 + " }}", "100 levels"),
    "signs": ("{{ " + "-" * 5000 + "1 }}", "100 levels"),
    "negations": ("{{ " + "not " * 5000 + "1 }}", "100 levels"),
    "blocks": ("{% if 1 %}" * 5000, "100 levels"),
    "targets": ("{% set " + "(" * 5000 + ")" * 5000 + " %}", "100 levels"),
    "chain": ("{{ 1" + "+1" * 50000 + " }}", "600 levels"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "600 levels"),
    "loop recursion": ("{% for x in n recursive %}{{ loop(n) }}{% endfor %}", "600 levels"),
    "deep print": (repeated("[ns.x]", "[]") + "{{ ns.x }}", "600 levels"),
    "deep json": (repeated("[ns.x]", "[]") + "{{ ns.x | tojson }}", "600 levels"),
    "deep equality": (repeated("[ns.x]", "[]") + "{{ ns.x == ns.x[0] }}", "600 levels"),
    "cycle": (repeated("ns", "0", 1) + "{{ ns }}", "600 levels"),
    "steps": (repeated("ns.x if 'b' not in ns.x", "'a' * 1000000"), "100000000 steps"),
    "range": ("{{ range(100001) }}", "100000 items"),
    "string": (repeated("ns.x + ns.x", "'a'"), "32 MiB"),
    "output": ("{% for i in range(99999) %}" + "a" * 1000 + "{% endfor %}", "32 MiB"),
    "memory": (repeated("'b' + ns.x", "'a' * 1000000"), "512 MiB"),
    "integer": ("{{ 2 ** 63 }}", "64 bits"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_named_when_it_is_passed(render, name):
    source, words = LIMITS[name]
    result = render(source)
    assert result["status"] == LIMIT and words in result["message"]


@pytest.mark.parametrize(("start", "piece"), [("''", "'0123456789'"), ("[]", "range(10) | list")])
def test_appending_in_a_loop_stays_within_the_limits(render, start, piece):
    source = repeated(f"ns.x + {piece}", start, 20000) + "{{ ns.x | length }}"
    assert render(source)["text"] == "200000"


def test_a_loop_frees_what_each_turn_made(render):
    source = (
        "{% set ns = namespace(n=0, s='') %}{% set big = 'a' * 1000000 %}"
        "{% for i in range(400) %}{% set made = 'b' + big %}"  # 800 MB with the marks
        "{% set ns.n = ns.n + (made is string) %}{% set ns.s = ns.s + 'c' %}{% endfor %}"
        "{{ ns.n }} {{ ns.s | length }}"
    )
    assert render(source)["text"] == "400 400"


OUTLIVING = {
    "string": "{% for i in n %}{% set ns.x = s ~ i %}{% endfor %}",
    "inner string": "{% for i in n %}{% set t = s ~ i %}{% for j in n %}"
    "{% set ns.x = t[j:] %}{% endfor %}{% endfor %}",
    "list": "{% for i in n %}{% set ns.x = [ns.x, i] %}{% endfor %}",
    "name": "{% for i in n %}{% set ns.y = i %}{% set ns.z = i %}{% endfor %}{{ ns.y + ns.z }}",
    "macro": "{% for i in n %}{% macro f() %}a{% endmacro %}{% set ns.f = f %}{% endfor %}"
    "{{ ns.f() }}",
    "output": "{% set ns.x %}{% for i in range(99) %}{{ s ~ i }}{% endfor %}{% endset %}",
    "condition": "{% for i in range(99) if i % 3 %}{{ [loop.last, loop.previtem] | join }}"
    "{% endfor %}",
    "outer length": "{% for i in range(9) if i %}{% set o = loop %}{% for j in n %}"
    "{{ o.length }}{% endfor %}{{ i }}{% endfor %}",
    "changed": "{% for i in [1, 1, 2, 2] %}{{ loop.changed(s ~ i) }}{% endfor %}",
    "range": "{% for i in n %}{{ range(i * 9) | list }}{% endfor %}",
}


@pytest.mark.parametrize("name", OUTLIVING)
def test_what_leaves_a_turn_outlives_it(render, name):
    source = "{% set ns = namespace(x=0) %}" + OUTLIVING[name] + "{{ '-' * 999 }}{{ ns.x }}"
    assert render(source)["text"] == reference(source, VARIABLES)


@pytest.mark.parametrize(
    ("expression", "literal"),
    [
        ("'<s>' + u + own ~ u", [" a<s>é ", " a<s>é "]),
        ("('[' + u + ']')[3:] ~ ('[' + u)[::-1]", ["<s>é ", " é>s<a "]),
        ("('[' ~ u) | trim | upper", [" A<S>É"]),
        ("u.split('<') | join('<')", [" a", "s>é "]),
        ("u | replace('a', own)", [" ", "<s>é "]),
        ("own.replace('s', u)", [" a<s>é "]),
        ("u | list | map('lower') | join", [" a<s>é "]),
        ("'<{}>'.format(u) ~ '<%s>' % u", [" a<s>é ", " a<s>é "]),
        ("o | tojson", ["<k>", "<v>\\n"]),
        ("o", ["<k>", "<v>\\n"]),
        ("u | e", [" a&lt;s&gt;é "]),
        ("u | indent(first=true)", [" a<s>é "]),
        ("strftime_now(u)", [" a<s>é "]),
        ("m(u)", [" a<s>é "]),
        ("talk | map(attribute='role') | join('|') ~ '|' ~ talk[0].content", ["<s>", "user"]),
    ],
)
def test_the_requests_bytes_stay_literal(render, expression, literal):
    talk = [{"role": "user", "content": "user"}, {"role": "<s>"}]
    request = {"u": " a<s>é ", "o": {"<k>": ["<v>\n", 1]}, "talk": talk}
    source = "{% macro m(x) %}{% set y %}<{{ x }}{% endset %}{{ y }}>{% endmacro %}"
    source += "{{ " + expression + " }}"
    result = render(source, request, trusted={"own": "<s>"}, roles=["user"])
    assert result == {"text": reference(source, {**request, "own": "<s>"}), "literal": literal}


def test_numbers_past_64_bits_keep_their_digits(render):
    request = {"n": [2**64 + 1, 2**64, -(10**400), float("inf"), float("nan")], "o": {"a\0b": 1}}
    source = """{{ n }} {{ n | tojson }} {{ o | tojson }} {{ n[0] | int }} {{ '%d' % n[0] }}
        {{ n[0] == n[1] }} {{ n[:3] | sort }} {{ n | select('integer') | list }} {{ n[0] ~ '' }}"""
    assert render(source, request)["text"] == reference(source, request)
    assert render("{{ n[0] + 1 }}", request)["status"] == LIMIT


def test_a_range_for_each_of_many_messages_costs_no_memory(render):
    source = """{% for i in range(9000) %}
        {{- range(i, 9000)[:2] | sum + range(i, -1, -1)[-2:] | sum }}
        {{- range(i, -3, -1) | list if i < 3 }}{% endfor %}"""
    assert render(source)["text"] == reference(source, {})
