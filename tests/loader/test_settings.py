"""INI files as people save them, and the reference pages against the tables in the code."""

import re

import pytest
from loader_rigs import ROOT, assert_says

LONG = "é" * 400 + "/a;b#c=d.gguf"
CLEAN = f"""[model]
path = models/my model {LONG}
context = 32768
kv = int8
offline = on
chat_template_file = ~/chat.jinja

[sampling]
top_k = 7

[device.local]
plugin = cpu-generic
memory = 8G

[placement]
devices = local, far
shares = local:1, far:2.5
"""


def values(pattern):
    return re.sub(r"= (.*)", pattern, CLEAN)


SAVED = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16BE without a BOM": CLEAN.encode("utf-16-be"),
    "no last newline": CLEAN.rstrip(),
    "upper case": re.sub(r"(?m)^\[.*|^\w+|int8|local|\bon$", lambda m: m[0].upper(), CLEAN),
    "indented": re.sub(r"(?m)^(?=\w)", " \t  ", CLEAN),
    "far indented": re.sub(r"(?m)^", " " * 300, CLEAN),
    "tight": CLEAN.replace(" = ", "=").replace(", ", ","),
    "loose": CLEAN.replace("[", "[ ").replace("]", " ]").replace("\n", " \t\n"),
    "no-break spaces": CLEAN.replace(" = ", "\u00a0=\u00a0"),
    "colons": CLEAN.replace(" = ", ": "),
    "double quotes": values(r'= "\1"'),
    "single quotes and a comment": values(r"= '\1'  ; it's so"),
    "curly quotes": values(r"= “\1”"),
    "inline ;": values(r"= \1 ; why").replace("]", "] ; what"),
    "inline #": values(r"= \1\t# why").replace("]", "] # what"),
    "long comments": CLEAN.replace("\n", "\n; " + "kv = f16 " * 99 + "\n# [x]\n"),
    "spaces in shares": CLEAN.replace(":1", " : 1"),
    "yes": CLEAN.replace("= on", "= Yes"),
    "true": CLEAN.replace("= on", "= TRUE"),
    "8 GiB": CLEAN.replace("8G", "8 GiB"),
    "8192m": CLEAN.replace("8G", "8192m"),
    "32k": CLEAN.replace("32768", "32K"),
    "top-k": CLEAN.replace("top_k", "top-k"),
    "./": CLEAN.replace("models/", "./models/"),
    "[device local]": CLEAN.replace("device.local", "device local"),
    "a key repeated alike": CLEAN + "[model]\nkv = INT8\n",
}


@pytest.fixture
def show(loader, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/zoë")

    def call(content, *flags):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "s.ini").write_bytes(data)
        return loader("show", f"{tmp_path.name}/s.ini", *flags, cwd=tmp_path.parent)

    return call


def settings(done):
    assert done.returncode == 0, done.stderr
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_values(form, show, tmp_path):
    assert settings(show(SAVED[form])) == {
        "model.path": f"{tmp_path}/models/my model {LONG}",
        "model.context": "32768",
        "model.kv": "int8",
        "model.offline": "on",
        "model.chat_template_file": "/home/zoë/chat.jinja",
        "sampling.top_k": "7",
        "device.local.plugin": "cpu-generic",
        "device.local.memory": str(8 << 30),
        "placement.devices": "local far",
        "placement.shares": "local:1 far:2.5",
    }


@pytest.mark.parametrize(
    ("key", "typed", "kept"),
    [
        ("model.path", "hf:Owner/Repo:Q4_K_M", "hf:Owner/Repo:Q4_K_M"),
        ("model.path", '"/a ; b # c"', "/a ; b # c"),
        ("speculation.model", "HF:a/b", "hf:a/b"),
        ("speculation.draft", "No", "off"),
        ("speculation.draft", "1", "1"),
        ("sampling.seed", "9223372036854775807", "9223372036854775807"),
        ("device.a.memory", "1.5 GB", "1500000000"),
        ("server.max_body", "1G", str(1 << 30)),
        ("server.origins", "https://a.example, http://b:3000", "https://a.example http://b:3000"),
        ("server.ignore", "top_a,Echo  lora", "top_a Echo lora"),
        ("device.a.key_file", "~/key", "/home/zoë/key"),
        ("device.a.address", "Host:50052", "Host:50052"),
        ("plugins.path", "~/a : b", "/home/zoë/a:FOLDER/b"),
    ],
)
def test_a_value_is_kept_in_its_one_form(key, typed, kept, show, tmp_path):
    section, name = key.rsplit(".", 1)
    found = settings(show(f"[{section}]\n{name} = {typed}"))
    assert found == {key: kept.replace("FOLDER", str(tmp_path))}


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("[model]\n\ncontxt = 1", ["s.ini:3:", "model.contxt", "key is model.context"]),
        ("[model]\ntemperature = 1", ["s.ini:2:", "key is sampling.temperature"]),
        ("[sampling]\ntemp = 1", ["key is sampling.temperature"]),
        ("[modle]\npath = x", ["key is model.path"]),
        ("context = 1", ["s.ini:1:", "in no section", "model.context"]),
        ("[model]\nkv = f16\n[model]\nKV = int8", ["s.ini:4:", "repeated", "line 2"]),
        ("[model]\nkv = q4", ["s.ini:2:", "model.kv = q4", "f16 or int8"]),
        ("[model]\nparallel = 257", ["from 1 to 256"]),
        ("[model]\ncontext = 32,768", ["no separator"]),
        ("[model]\ncontext = 8;why", ["comment needs a space"]),
        ("[model]\noffline = maybe", ["on or off"]),
        ("[model]\noffline", ["s.ini:2:", 'cannot read "offline"', "key = value"]),
        ("[model]\npath = a\n  b", ["s.ini:3:", 'cannot read "b"']),
        ('[model]\npath = "a', ["s.ini:2:", "does not end with"]),
        ("[model\npath = a", ["s.ini:1:", "no section"]),
        ("[model] path = a", ["s.ini:1:", "line of its own"]),
        (f"[device.{'a' * 60}]\nplugin = a", ["s.ini:1:", "longer than"]),
        ("[sampling]\ntop_p = 0,9", ["decimal point"]),
        ("[sampling]\ntop_p = nan", ["a number from 0 to 1"]),
        ("[sampling]\nseed = 9223372036854775808", ["whole number"]),
        ("[device.a]\nmemory = 8", ["such as 8G"]),
        ("[device.a]\nmemory = 8 gigs", ["such as 8G"]),
        ("[device.a]\nmemory = 8388608T", ["such as 8G"]),
        ("[server]\nmax_body = 2G", ["from 1 MiB to 1.0 GiB"]),
        ("[worker]\nkey_file = #key", ["s.ini:2:", "worker.key_file is empty"]),
        ("[device.a]\nkey-file = ''", ["s.ini:2:", "device.a.key_file is empty"]),
        ("[placement]\ndevices = a, A", ["named twice"]),
        ("[placement]\nshares = 1, 1", ["NAME:NUMBER"]),
        ("[placement]\nshares = a:0", ["NAME:NUMBER"]),
        ("[model]\npath = café".encode("latin-1"), ["line 2", "Save the file as UTF-8"]),
        pytest.param(";" * (2 << 20), ["larger than the limit"], id="huge"),
    ],
)
def test_a_fault_gets_one_message_with_its_line(text, phrases, show):
    done = show(text)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert_says(done.stderr, *phrases)


def test_flags_override_the_file_and_an_empty_one_restores_the_default(show):
    text = "[model]\nkv = int8\nquant = q8_0\npath = a\nparallel = 2"
    found = settings(show(text, "model.KV=f16", "model.quant=", "model.path=b"))
    assert found == {"model.kv": "f16", "model.path": "b", "model.parallel": "2"}


def test_the_users_own_file_is_read_if_it_is_there(loader, tmp_path, monkeypatch):
    assert settings(loader("show")) == {}
    assert loader("show", tmp_path / "absent.ini").returncode == 2
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".config/sparkplug").mkdir(parents=True)
    (tmp_path / ".config/sparkplug/sparkplug.ini").write_text("[model]\nparallel = 3")
    assert settings(loader("show")) == {"model.parallel": "3"}


def test_the_settings_page_has_the_table_and_an_example_that_reads(loader, show):
    page = (ROOT / "docs/settings.md").read_text()
    table = loader("table").stdout
    assert f"\n{table}\n" in page, "paste in what `build/tests/bin/loader_tool table` prints"
    assert "model.path" in settings(show(re.search(r"```ini\n(.*?)```", page, re.S)[1]))
    for key, preset in re.findall(r"(?m)^\| `(\S+)` \|[^|]*\| (\S+) \|", table):
        assert settings(loader("show", f"{key}={preset}")) == {key.lower(): preset}


def test_the_plugins_page_has_the_tables_of_profiles_and_targets():
    page = (ROOT / "docs/plugins.md").read_text()
    source = (ROOT / "abi/sparkplug/targets.h").read_text()
    profiles = [re.findall('"(.*?)"', row) for row in re.findall(r' PROFILE\(".*', source)]
    gpus = re.findall(r' GPU\((\d+), "(\w*)", "(.*?)"\)', source)
    assert profiles and gpus
    tables = [""] * 2
    for name, machine, features, flags, instructions in profiles:
        cells = [features, f"`{flags}`" if flags else "", instructions.replace("|", " or ")]
        tables[0] += f"| `{name}` | {machine} | {' | '.join(cells)} |\n"
    for number, suffixes, products in gpus:
        targets = ", ".join(f"`{number}{suffix}`" for suffix in [*suffixes, ""])
        tables[1] += f"| {int(number) / 10} | {products} | {targets} |\n"
    for table in tables:
        assert f"---|\n{table}\n" in page, f"docs/plugins.md should have these rows:\n{table}"
