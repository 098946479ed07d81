"""hf: models against a stand-in hub, and the cache as Hugging Face's own client sees it."""

import json
import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

import filelock
import huggingface_hub
import pytest
from stand_in_hub import REPOSITORY, Hub, checksum

NAME = f"hf:{REPOSITORY}"
FILE = "m-Q4_K_M.gguf"
DATA = random.Random(1).randbytes(300_000)
SETTINGS, UNSUPPORTED, IO, FORMAT, CANCELLED = 2, 3, 5, 6, 12
QUANTS = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q2_K.gguf",
    "m-Q2_K_L.gguf",
    "m-UD-Q2_K.gguf",
    "m-UD-Q4_K_XL.gguf",
    FILE,
    "mmproj-F16.gguf",
    "m.q5_0.gguf",
    "m.q5_0-00001-of-00002.gguf",
    "m.q5_0-00002-of-00002.gguf",
    "Q8_0/m #1 é-Q8_0-00002-of-00002.gguf",
    "Q8_0/m #1 é-Q8_0-00001-of-00002.gguf",
]
IMPATIENT = {"SPARKPLUG_DOWNLOAD_PATIENCE": "0"}
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEX = "model.safetensors.index.json"
NEEDED = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", *SHARDS]


def named_files(paths):
    return {path: path.encode() for path in paths}


def checkpoint(shards=SHARDS):
    index = {"weight_map": {f"tensor{at}": shard for at, shard in enumerate(shards * 2)}}
    extra = ["README.md", "consolidated.safetensors", "pytorch_model.bin", FILE]
    return {**named_files(NEEDED + extra), INDEX: json.dumps(index).encode()}


def refuse(code, **headers):
    return lambda request: request.send(code, b"refused", headers)


def redirect(url):
    return lambda request: request.send(302, b"moved", {"Location": url + request.path})


def cut(length):
    return lambda request: request.send_range(cut=length)


class Client:
    """Runs the driver with none of the developer's own hub, token, cache or proxy."""

    def __init__(self, build, hub, home):
        self.program = build / "tests/bin/hub_driver"
        self.wrapper = []
        self.environment = {key: value for key, value in os.environ.items() if "SAN_OPT" in key}
        self.environment |= {"HOME": str(home), "HF_ENDPOINT": hub.url + "/"}
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--maker--model"
        self.blob = self.folder / "blobs" / checksum(FILE, DATA)
        self.partial = self.blob.with_suffix(".incomplete")

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [*self.wrapper, self.program, *(arguments or [NAME])],
            env={**self.environment, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def run(self, status, *arguments, **variables):
        process = self.start(*arguments, **variables)
        output, self.said = process.communicate(timeout=120)
        assert process.returncode == status, self.said
        return output

    def fetch(self, *arguments, **variables):
        return Path(self.run(0, *arguments, **variables))

    def fail(self, status, *arguments, **variables):
        self.run(status, *arguments, **variables)
        return self.said.split("error: ")[-1]

    def leave_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def hub():
    with Hub() as server:
        server.files = {FILE: DATA}
        yield server


@pytest.fixture
def other():
    with Hub() as server:
        server.files = {FILE: DATA}
        yield server


@pytest.fixture
def client(build, hub, tmp_path):
    return Client(build, hub, tmp_path)


@pytest.fixture
def dead_endpoint():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def test_a_file_is_fetched_once_with_progress(client, hub):
    path = client.fetch()
    assert path == client.folder / "snapshots" / hub.commit / FILE
    assert path.read_bytes() == DATA
    done = [int(line.split()[1]) for line in client.said.splitlines()]
    assert done == sorted(done) and done[0] == 0 and done.index(len(DATA)) == len(done) - 1
    assert client.fetch() == path
    assert (client.said, len(hub.downloads())) == ("", 1)


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        ("", [FILE]),
        (":q4_k_m", [FILE]),
        (":F16", ["m-F16.gguf"]),
        (":Q2_K", ["m-Q2_K.gguf"]),
        (":UD-Q2_K", ["m-UD-Q2_K.gguf"]),
        (":Q4_K_XL", ["m-UD-Q4_K_XL.gguf"]),
        (":Q5_0", ["m.q5_0.gguf"]),
        (":m-Q2_K_L.gguf", ["m-Q2_K_L.gguf"]),
        (":Q8_0", sorted(QUANTS[-2:])),
    ],
)
def test_the_quant_chooses_the_files(client, hub, quant, expected):
    hub.files = named_files(QUANTS)
    path = client.fetch(NAME + quant)
    assert path.read_bytes() == expected[0].encode()
    assert sorted(item.route.split("/", 5)[5] for item in hub.downloads()) == expected
    assert ("with one of: Q8_0, BF16, F16" in client.said) == (not quant)
    assert client.fetch(NAME + quant, "offline") == path


def test_an_absent_quant_lists_those_that_work(client, hub):
    hub.files = named_files(QUANTS)
    message = client.fail(SETTINGS, NAME + ":Q4_K")
    offered = message.split("one of: ")[1].strip(".\n").split(", ")
    assert len({client.fetch(f"{NAME}:{quant}") for quant in offered}) == len(offered) == 9


@pytest.mark.parametrize(
    ("files", "quant", "status", "words"),
    [
        (["a-1B-Q8_0.gguf", "a-7B-Q8_0.gguf"], ":Q8_0", SETTINGS, "1B-Q8_0, 7B-Q8_0"),
        (["m-IQ1_S.gguf", "m-IQ2_S.gguf"], "", SETTINGS, "IQ1_S, IQ2_S"),
        (["m-00001-of-00002.gguf"], "", IO, "lacks m-00002-of-00002.gguf"),
        (["dflash-w-Q8_0.gguf"], "", SETTINGS, f"in full: {NAME}:dflash-w-Q8_0.gguf"),
        (["config.json", "pytorch_model.bin"], "", UNSUPPORTED, "safetensors"),
        (["config.json", "model.safetensors"], ":Q8_0", SETTINGS, "--quant q8_0"),
    ],
)
def test_nothing_is_fetched_without_one_whole_model(client, hub, files, quant, status, words):
    hub.files = named_files(files)
    assert words in client.fail(status, NAME + quant)
    assert not hub.downloads()


DRAFTERS = [f"{kind}-w-Q8_0.gguf" for kind in ("dflash", "eagle3", "dspark", "mtp")]
DRAFTERS += ["w-DFlash-Q8_0.gguf", "MTP/w-Q8_0.gguf", "w-assistant.Q8_0.gguf", "w.mmproj-Q8_0.gguf"]


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_a_drafter_is_fetched_only_by_its_whole_name(client, hub, drafter):
    hub.files = {"w-IQ4_XS.gguf": b"the model", drafter: b"draft"}
    assert client.fetch(f"{NAME}:{drafter}").read_bytes() == b"draft"
    client.fail(IO, NAME, "offline")
    assert client.fetch().read_bytes() == b"the model"
    assert "Name one of: IQ4_XS." in client.fail(SETTINGS, NAME + ":Q8_0")
    hub.commit, hub.files["w-Q8_0.gguf"] = "b" * 40, b"the larger model"
    assert client.fetch(NAME + ":Q8_0").read_bytes() == b"the larger model"


def test_a_whole_model_with_a_drafter_s_word_in_its_name_is_a_model(client, hub):
    hub.files = {"w-MTP-Q4_K_M.gguf": b"model", "w-MTP-Q8_0.gguf": b"larger"}
    assert client.fetch().read_bytes() == b"model"
    hub.commit, hub.files["w-Q2_K.gguf"] = "b" * 40, b"less"
    assert client.fetch().read_bytes() == b"model"


def test_a_checkpoint_brings_only_what_it_needs(client, hub):
    hub.files = checkpoint()
    folder = client.fetch()
    expected = {path: hub.files[path] for path in [*NEEDED, INDEX]}
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == expected
    assert len(hub.downloads()) == len(expected)
    assert client.fetch(NAME, "offline") == folder


@pytest.mark.parametrize("name", ["", "a", "a/", "/b", "a/b/c", "../b", "a/..", "a--b/c", "a/b:"])
def test_a_malformed_name_is_refused(client, hub, name):
    assert "hf:owner/repo" in client.fail(SETTINGS, "hf:" + name)
    assert not hub.requests


def test_cut_transfers_and_busy_servers_are_ridden_out(client, hub):
    hub.api_faults = [refuse(503)]
    hub.faults = [cut(1000), refuse(429), *[cut(1000)] * 5]
    assert client.fetch().read_bytes() == DATA
    assert [item.start for item in hub.downloads()] == [0, 1000, *range(1000, 7000, 1000)]


def test_an_outage_of_ten_seconds_is_waited_out_aloud(client, hub):
    def fail_from_now_on(request):
        hub.down_until = time.monotonic() + 10
        request.send_range(cut=5000)

    hub.faults = [fail_from_now_on]
    assert client.fetch().read_bytes() == DATA
    assert client.said.count("Waiting, and trying again for up to 600 s") == 1
    assert hub.downloads()[-1].start == 5000 and len(hub.downloads()) < 12


def test_an_outage_at_the_start_is_waited_out_unless_the_cache_serves(client, hub):
    hub.down_until = time.monotonic() + 1
    path = client.fetch()
    hub.down_until += 1000
    hub.requests.clear()
    assert client.fetch() == path
    assert "Using the cached copy" in client.said and len(hub.requests) == 1


LIMITS = [{"Retry-After": "1"}, {"RateLimit": '"pages";r=7;t=999, "api";r=0;t=1'}]


@pytest.mark.parametrize("faults", ["api_faults", "faults"])
@pytest.mark.parametrize("headers", LIMITS)
def test_a_rate_limit_is_waited_out_as_the_server_asks(client, hub, faults, headers):
    times = []

    def limit(request):
        times.append(time.monotonic())
        request.send(429, b"slow down", headers)

    setattr(hub, faults, [limit, lambda request: times.append(time.monotonic())])
    assert client.fetch().read_bytes() == DATA
    assert "Waiting 1 s, as the server asks" in client.said
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("headers", [{"Retry-After": "300"}, {"RateLimit": '"api";r=0;t=300'}])
def test_a_long_wait_is_taken_on_unless_the_cache_serves(client, hub, headers):
    hub.api_faults = [refuse(429, **headers)] * 2
    assert "a wait of 300 s" in client.fail(IO, SPARKPLUG_DOWNLOAD_PATIENCE="200")
    client.fail(CANCELLED, NAME, "cancel")
    assert "Waiting 300 s" in client.said
    path = client.fetch()
    hub.api_faults = [refuse(429, **headers)]
    assert client.fetch() == path
    assert "Using the cached copy" in client.said


@pytest.mark.parametrize("code", [400, 403, 404])
def test_a_link_that_the_cdn_refuses_is_asked_for_afresh(client, hub, other, code):
    hub.faults, other.faults = [redirect(other.url)] * 3, [refuse(code)] * 3
    assert f"HTTP {code}" in client.fail(IO)
    hub.faults, other.faults = [redirect(other.url)] * 2, [refuse(code)]
    assert client.fetch().read_bytes() == DATA
    assert len(hub.downloads()) == len(other.downloads()) == 5


def test_a_huge_file_is_asked_for_in_bounded_ranges(client, hub):
    size, kept = 60 << 30, (59 << 30) - 1
    hub.listed = {FILE: {"size": size}}
    client.leave_partial(b"")
    os.truncate(client.partial, kept)
    hub.faults = [refuse(503)]
    client.fail(IO, **IMPATIENT, SPARKPLUG_DOWNLOAD_CONNECTIONS="1")
    assert [(item.start, item.end) for item in hub.downloads()] == [(kept, size - 1)]


def test_a_stalled_transfer_is_taken_up_again(client, hub):
    over = threading.Event()
    hub.faults = [lambda request: (request.send_range(cut=0), over.wait(200))]
    assert client.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1").read_bytes() == DATA
    over.set()


def test_a_broken_download_is_not_whole_and_resumes_in_the_next_run(client, hub):
    hub.faults = [cut(5000)]
    assert "will resume" in client.fail(IO, **IMPATIENT)
    assert not client.blob.exists()
    assert "not in the cache" in client.fail(IO, NAME, "offline")
    assert client.fetch().read_bytes() == DATA
    assert hub.downloads()[-1].start == 5000
    assert not client.partial.exists()


@pytest.mark.parametrize("room", [0, 50, 5000, len(DATA) - 1])
@pytest.mark.parametrize(("trap", "status"), [("''", IO), ("-", -signal.SIGXFSZ)])
def test_a_full_disk_or_a_kill_leaves_nothing_that_passes_for_whole(client, room, trap, status):
    """At the byte past `room` in any file, the write fails, or else a signal kills the program."""
    script = f'trap {trap} XFSZ; exec prlimit --core=0 --fsize={room} "$@"'
    client.wrapper = ["/bin/sh", "-c", script, "sh"]
    client.run(status)
    assert status != IO or "cannot write" in client.said
    client.wrapper = []
    assert not client.blob.exists()
    client.fail(IO, NAME, "offline")
    assert client.fetch().read_bytes() == DATA
    assert client.fetch(NAME, "offline").read_bytes() == DATA


def test_cancelling_keeps_what_has_arrived(client, hub):
    hub.faults = [cut(5000), cut(0)]
    client.fail(CANCELLED, NAME, "cancel")
    assert client.partial.read_bytes() == DATA[:5000]


@pytest.mark.parametrize(
    "answer", [lambda request: request.send(200, DATA), lambda request: request.send_unsized(DATA)]
)
def test_a_server_that_ignores_ranges(client, hub, answer):
    client.leave_partial(DATA[:5000])
    hub.faults = [answer]
    assert client.fetch().read_bytes() == DATA
    assert len(hub.downloads()) == 1


PAGE = b"<html>Log in</html>" * 400
STRANGE_ANSWERS = [
    lambda request: request.send(200, PAGE),
    lambda request: request.send(200, PAGE[:19]),
    lambda request: request.send(200, DATA + b"?"),
    lambda request: request.send_unsized(PAGE),
    lambda request: request.send_unsized(PAGE * 40),
    lambda request: request.send_unsized(PAGE, {"Content-Type": "text/html"}),
    lambda request: request.send(206, PAGE),
    lambda request: request.send(206, b"?", {"Content-Range": f"bytes 6000-6000/{len(DATA)}"}),
    lambda request: request.send(206, b"?", {"Content-Range": "bytes 5000-5000/7600"}),
]


@pytest.mark.parametrize("answer", STRANGE_ANSWERS)
def test_a_login_page_or_a_wrong_part_costs_no_byte_that_has_arrived(client, hub, answer):
    client.leave_partial(DATA[:5000])
    hub.faults = [answer, answer]
    assert "whether the network wants a login" in client.fail(IO, **IMPATIENT)
    assert client.partial.read_bytes() == DATA[:5000]
    assert client.fetch().read_bytes() == DATA
    assert [item.start for item in hub.downloads()] == [5000] * 3


@pytest.mark.parametrize("length", [5000, len(DATA), len(DATA) + 1])
def test_a_damaged_partial_file_is_fetched_afresh(client, length):
    client.leave_partial(bytes(length))
    assert client.fetch().read_bytes() == DATA


def test_wrong_content_is_thrown_away(client, hub):
    hub.faults = [lambda request: request.send(200, DATA[:-1] + b"?")]
    assert "checksum" in client.fail(FORMAT)
    assert not list(client.blob.parent.iterdir())


def test_small_files_are_checked_too(client, hub):
    hub.files = checkpoint()
    hub.listed = {"config.json": {"oid": "1" * 40}}
    assert "config.json arrived damaged" in client.fail(FORMAT)


def test_a_cached_file_that_was_cut_short_is_not_used(client):
    client.fetch()
    client.blob.write_bytes(DATA[:9])
    assert f"{FILE} is missing or incomplete" in client.fail(IO, NAME, "offline")
    assert client.fetch().read_bytes() == DATA


def test_too_large_for_the_disk_is_said_first(client, hub):
    hub.listed = {FILE: {"size": 2**60}}
    assert "Free some space" in client.fail(IO)
    assert not hub.downloads()


def test_so_is_a_set_of_files_of_which_each_would_fit(client, hub, tmp_path):
    hub.files = checkpoint()
    hub.listed = {name: {"size": shutil.disk_usage(tmp_path).free * 3 // 4} for name in SHARDS}
    assert "Free some space" in client.fail(IO)
    assert not [item for item in hub.downloads() if item.route.endswith(".safetensors")]


def together(count, answer=lambda request: request.send_range()):
    """Answers that wait for each other, and so come only to requests that are made at once."""
    barrier = threading.Barrier(count, timeout=60)
    return [lambda request: (barrier.wait(), answer(request))] * count


def progress(client):
    lines = [line.split() for line in client.said.splitlines() if line.startswith("progress")]
    return [(int(done), int(total), task) for _, done, total, task in lines]


def test_shards_come_at_once_as_one_task(client, hub):
    hub.files = {f"m-0000{at}-of-00003.gguf": DATA[at:] for at in (1, 2, 3)}
    hub.faults = together(3)
    folder = client.fetch().parent
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == hub.files
    total = sum(map(len, hub.files.values()))
    done = [each[0] for each in progress(client)]
    assert {each[1:] for each in progress(client)} == {(total, REPOSITORY)}
    assert done == sorted(done) and done.index(total) == len(done) - 1


def test_a_shard_that_fails_ends_the_others_and_they_resume(client, hub):
    hub.files = {f"m-0000{at}-of-00002.gguf": DATA[at:] for at in (1, 2)}
    over = threading.Event()

    def stall_or_refuse(request):
        if "00001-of" in request.path:
            request.send_range(cut=5000)
            over.wait(200)
        else:
            while not any(path.stat().st_size for path in client.blob.parent.iterdir()):
                time.sleep(0.01)
            request.send(403, b"no", {"X-Error-Code": "GatedRepo"})

    hub.faults = together(2, stall_or_refuse)
    assert "accept its terms" in client.fail(IO, HF_HUB_DOWNLOAD_TIMEOUT="1000")
    over.set()
    assert client.fetch().read_bytes() == DATA[1:]
    assert sorted(item.start for item in hub.downloads()[2:]) == [0, 5000]


RANGE = 4 << 20
LARGE = random.Random(2).randbytes(4 * RANGE - 9)


@pytest.mark.parametrize("answer", [cut(None), cut(1000), STRANGE_ANSWERS[3]])
def test_the_ranges_of_a_large_file_come_at_once(client, hub, answer):
    hub.files, hub.faults = {FILE: LARGE}, [cut(None), *together(3, answer)]
    assert client.fetch().read_bytes() == LARGE
    assert sorted(item.start for item in hub.downloads()[:4]) == [RANGE * at for at in range(4)]
    assert [done for done, total, _ in progress(client) if done >= total] == [len(LARGE)]


def test_a_range_that_fails_leaves_no_gap(client, hub):
    def fail_in_the_middle(request):
        request.send_range(cut=5000 if request.start == RANGE else None)

    hub.files, hub.faults = {FILE: LARGE}, [cut(None), *together(3, fail_in_the_middle)]
    assert "will resume from 4.0 MiB" in client.fail(IO, **IMPATIENT)
    (partial,) = client.blob.parent.iterdir()
    assert partial.read_bytes() == LARGE[: RANGE + 5000]
    assert client.fetch().read_bytes() == LARGE


def test_one_connection_serves_if_asked_or_if_ranges_are_ignored(client, hub):
    hub.files, hub.faults = {FILE: LARGE}, [lambda request: request.send(200, LARGE)]
    client.fetch().resolve().unlink()
    assert client.fetch(SPARKPLUG_DOWNLOAD_CONNECTIONS="1").read_bytes() == LARGE
    assert len(hub.downloads()) == 2
    assert "1 to 32" in client.fail(SETTINGS, SPARKPLUG_DOWNLOAD_CONNECTIONS="0")


def test_a_cache_that_cannot_be_written(client, tmp_path):
    (tmp_path / "file").touch()
    assert "set HF_HOME" in client.fail(IO, HF_HOME=str(tmp_path / "file"))


def test_the_token_comes_from_the_variable_or_the_login(client, hub):
    hub.token = "sesame"
    assert "set HF_TOKEN" in client.fail(IO)
    assert "is valid" in client.fail(IO, HF_TOKEN="mistaken")
    assert "mistaken" not in client.said
    assert "more than an access token" in client.fail(SETTINGS, HF_TOKEN="sesame\r\nX: y")
    client.fetch(HF_TOKEN=" sesame\n")
    (client.cache.parent / "token").write_text("sesame\r\n", "utf-8-sig")
    client.fetch()
    assert client.said == ""


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_token_does_not_follow_a_redirect_elsewhere(client, hub, other, host):
    hub.token = "sesame"
    hub.faults = [redirect(""), redirect(f"http://{host}:{other.server_port}")]
    client.leave_partial(DATA[:5000])
    assert client.fetch(HF_TOKEN="sesame").read_bytes() == DATA
    assert [(item.token, item.start) for item in other.requests] == [(None, 5000)]


def test_redirects_end_and_stay_on_the_web(client, hub, tmp_path):
    hub.faults = [redirect("")] * 11
    assert "more than 10 redirects" in client.fail(IO)
    (tmp_path / "local").write_bytes(DATA)
    hub.faults = [refuse(302, Location=(tmp_path / "local").as_uri())]
    assert "not secure" in client.fail(IO)


def test_refusals_are_explained(client, hub):
    assert "HTTP 404 for maker/other. Check the name" in client.fail(IO, "hf:maker/other")
    hub.api_faults = [lambda request: request.send(200, b"<html>Log in</html>")]
    assert "not what a hub gives" in client.fail(FORMAT)
    hub.listed = {FILE: {"lfs": {"oid": "*" * 64, "size": len(DATA)}}}
    assert "gated" in client.fail(IO)
    hub.listed, hub.faults = {}, [refuse(403, **{"X-Error-Code": "GatedRepo"})]
    assert "accept its terms" in client.fail(IO)
    assert client.fetch().read_bytes() == DATA


def test_certificates_are_checked_against_the_named_authority(client, other, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Hub(tls) as secure:
        secure.files, secure.faults = {FILE: DATA}, [redirect(other.url)]
        client.environment["HF_ENDPOINT"] = secure.url
        assert "SSL_CERT_FILE" in client.fail(IO)
        assert "not secure" in client.fail(IO, SSL_CERT_FILE=str(certificate))
        assert client.fetch(CURL_CA_BUNDLE=str(certificate)).read_bytes() == DATA
    assert not other.requests


def test_a_proxy_is_used(client, hub, dead_endpoint):
    assert client.fetch(HF_ENDPOINT=dead_endpoint, http_proxy=hub.url).read_bytes() == DATA


def test_names_from_the_server_stay_inside_the_cache(client, hub, tmp_path):
    up = "../" * 6  # from a snapshot to tmp_path
    hub.files = named_files([up + FILE, str(tmp_path / FILE), f"a/../{FILE}", f"\x1b[2J{FILE}"])
    client.fail(UNSUPPORTED)
    assert client.said.count("not safe to store") == 4 and "\x1b" not in client.said
    hub.files, hub.commit = {FILE: DATA}, "../" * 5 + "x" * 25
    assert "not what a hub gives" in client.fail(FORMAT)
    hub.commit, hub.listed = "b" * 40, {FILE: {"lfs": {"oid": "../" * 5 + "x" * 49}}}
    assert "no checksum" in client.fail(IO)
    hub.files, hub.listed = checkpoint([up + SHARDS[0]]), {}
    assert "outside the model" in client.fail(FORMAT)
    assert [path.name for path in tmp_path.iterdir()] == [".cache"]


@pytest.mark.parametrize(
    ("variable", "leaf"),
    [("HF_HUB_CACHE", "."), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_the_cache_s_place(client, tmp_path, variable, leaf):
    assert client.fetch(**{variable: "~/else"}).parents[3] == tmp_path / "else" / leaf


def test_offline_asks_nothing_and_finds_the_quant_that_is_there(client, hub):
    assert "HF_HUB_OFFLINE" in client.fail(IO, HF_HUB_OFFLINE="1")
    assert not hub.requests
    hub.files = named_files(QUANTS)
    path = client.fetch(NAME + ":F16")
    hub.requests.clear()
    assert client.fetch(HF_HUB_OFFLINE="TRUE") == path
    assert "Using m-F16.gguf from the cache" in client.said
    assert "m-BF16.gguf is missing" in client.fail(IO, NAME + ":BF16", "offline")
    assert not hub.requests


def test_without_a_network_the_cache_serves_and_says_so(client, dead_endpoint):
    assert "Check the connection" in client.fail(IO, HF_ENDPOINT=dead_endpoint, **IMPATIENT)
    path = client.fetch()
    assert client.fetch(HF_ENDPOINT=dead_endpoint) == path
    assert "Using the cached copy" in client.said


@pytest.mark.parametrize(
    ("lost", "with_list"), [("tokenizer_config.json", True), (SHARDS[1], True), (SHARDS[1], False)]
)
def test_part_of_a_checkpoint_is_not_a_model(client, hub, lost, with_list):
    hub.files = checkpoint()
    (client.fetch() / lost).unlink()
    if not with_list:
        shutil.rmtree(client.folder / "trees")
    assert lost in client.fail(IO, NAME, "offline")


def test_a_new_commit_reuses_blobs_and_a_broken_one_loses_nothing(client, hub):
    hub.files["m-Q8_0.gguf"] = b"eight"
    eight = client.fetch(NAME + ":Q8_0")
    client.fetch()
    hub.commit = "b" * 40
    second = client.fetch()
    assert second.parent.name == hub.commit and len(hub.downloads()) == 2
    assert client.fetch(NAME + ":Q8_0", "offline") == eight
    hub.commit, hub.files, hub.faults = "c" * 40, {FILE: b"new"}, [refuse(403)] * 3
    assert client.fetch() == second
    assert "may not be the newest" in client.said
    assert (client.folder / "refs/main").read_text() == "b" * 40
    assert client.fetch().read_bytes() == b"new"


def test_hugging_face_s_client_uses_our_download(client, hub):
    hub.files = checkpoint()
    folder = client.fetch()
    options = {"cache_dir": client.cache, "endpoint": hub.url, "token": False}
    for local in (True, False):
        found = huggingface_hub.snapshot_download(
            REPOSITORY, allow_patterns=NEEDED, local_files_only=local, **options
        )
        assert Path(found) == folder
    assert len(hub.downloads()) == len(NEEDED) + 1
    report = huggingface_hub.scan_cache_dir(client.cache)
    assert not report.warnings
    assert [set(found.refs) for found in report.repos] == [{"main"}]


def test_we_use_the_download_of_hugging_face_s_client(client, hub):
    options = {"cache_dir": client.cache, "endpoint": hub.url, "token": False}
    path = Path(huggingface_hub.hf_hub_download(REPOSITORY, FILE, **options))
    assert client.fetch(NAME, "offline") == client.fetch() == path
    assert len(hub.downloads()) == 1


def test_programs_wait_for_the_lock_and_share_one_download(client, hub):
    lock = client.cache / ".locks" / client.folder.name / f"{client.blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with filelock.FileLock(lock):
        processes = [client.start() for _ in range(3)]
        for process in processes:
            assert "Waiting for another program" in process.stderr.readline()
        assert not hub.downloads()
    for process in processes:
        assert Path(process.communicate(timeout=120)[0]).read_bytes() == DATA
    assert len(hub.downloads()) == 1
