"""The worker's keys, devices, own copy of the model, cache, and stopping."""

import re
import resource
import signal
import socket
import subprocess
from contextlib import closing

import pytest
import rpc_rigs as rigs
from gguf import GGUFReader
from rpc_rigs import RUN, alone, beside, device
from server_client import wait_for
from support import tiny
from xxhash import xxh3_128_hexdigest


def test_keygen_makes_a_private_key_and_never_replaces_one(cli, key, tmp_path):
    first = key.read_text()
    assert re.fullmatch(r"[0-9a-f]{64}\n", first) and key.stat().st_mode & 0o777 == 0o600
    assert "remove it first" in cli.refusal("keygen") and key.read_text() == first
    cli("keygen", "--key-file", tmp_path / "second")
    assert (tmp_path / "second").read_text() != first


def test_beyond_loopback_a_worker_needs_a_key(cli):
    """No machine has these addresses, so nothing would listen even without the refusal."""
    for address in ("192.0.2.1:0", "[2001:db8::1]:0"):
        assert "needs a key" in cli.refusal("worker", "--listen", address, status=2)


def test_both_ends_prove_the_key_and_it_never_travels(cli, worker, relay, dense, key, tmp_path):
    seen = []

    def record():
        return lambda data: seen.append(data) or data

    link = relay(worker("--key-file", key), up=record, down=record)
    run = ("run", "-m", dense, *RUN, "-t", 1)
    cli(*run, *beside("tensor", link, worker("--key-file", key)), "--key-file", key)
    secret = key.read_text().strip()
    assert secret.encode() not in b"".join(seen) and bytes.fromhex(secret) not in b"".join(seen)

    cli("keygen", "--key-file", tmp_path / "other")
    assert "asks for a key" in cli.refusal(*run, *alone(link))
    assert "has the wrong key" in cli.refusal(*run, *alone(link, key_file=tmp_path / "other"))
    assert "has no key" in cli.refusal(*run, *alone(worker(), key_file=key))


def test_a_client_checks_the_workers_proof(cli, worker, relay, dense, key):
    def spoil_proof():
        passed = 0

        def change(data):
            nonlocal passed
            passed += len(data)
            is_last = passed == rigs.GREETING + rigs.VERDICT
            return data[:-1] + bytes([data[-1] ^ 1]) if is_last else data

        return change

    flags = alone(relay(worker("--key-file", key), down=spoil_proof), key_file=key)
    assert "cannot prove the key" in cli.refusal("run", "-m", dense, *RUN, *flags)


def test_a_proof_is_good_for_one_connection(worker, relay, key):
    far, said = worker("--key-file", key), []
    link = relay(far, up=lambda: lambda data: said.append(data) or data)
    with closing(rigs.Client(link, bytes.fromhex(key.read_text()))) as client:
        assert client.verdict == 0
    with socket.create_connection(("127.0.0.1", far.port)) as again:
        again.sendall(b"".join(said))
        assert b"has the wrong key" in again.makefile("rb").read()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_survives_an_editor(cli, worker, dense, key, tmp_path, encoding):
    saved = tmp_path / "saved"
    saved.write_text(f" {key.read_text().strip().upper()} \r\n\r\n", encoding=encoding)
    saved.chmod(0o644)
    run = ("run", "-m", dense, *RUN, *alone(worker("--key-file", key), key_file=saved))
    assert "chmod 600" in cli(*run).stderr
    saved.write_text("password\n")
    assert "holds no key" in cli.refusal(*run, status=2)


def test_one_file_serves_both_machines_and_devices_go_by_name(cli, worker, dense, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        (tmp_path / "both.ini").write_text(
            f"[device.other]\nplugin = rpc-tcp\naddress = 127.0.0.1:{unused.getsockname()[1]}\n"
            "[device.quick]\nplugin = auto\n[device.plain]\nplugin = cpu-generic\n"
        )
        far = worker("--config", tmp_path / "both.ini", "--set", "placement.devices=")
    assert re.findall(r"Lending (\w+)", far.log()) == ["quick", "plain"]
    found = cli.greedy(dense, *rigs.SCORED, *alone(far, device="plain"))["logprobs"]
    assert found == cli.greedy(dense, *rigs.SCORED, "--plugin", "cpu-generic")["logprobs"]


@pytest.fixture(scope="module")
def heavy():
    """Its matrices outweigh all else, as a real model's do."""
    return tiny.build("qwen3-wide", hidden_size=512, intermediate_size=2048, num_hidden_layers=2)


def load(cli, far, model, *flags):
    """The reply, and the share of the worker's weights that travelled, with all else counted."""
    flags = (*rigs.prompt(3), "-n", 2, "--logprobs", 5, "-c", 64, "--temp", 0, "-t", 1, *flags)
    done = cli("run", "-m", model, *flags, "-v", "--json")
    sent = int(re.search(r"(\d+) bytes were sent", done.stderr)[1])
    travelled, here = map(int, re.findall(r"(\d+) bytes travelled and (\d+)", far.log())[-1])
    return re.search(r'"logprobs".*\]\]\]', done.stdout)[0], sent / (travelled + here)


@pytest.mark.parametrize("split", ["layer", "tensor"])
@pytest.mark.parametrize("kind", ["gguf", "checkpoint"])
def test_with_a_matching_copy_under_1_percent_travels(cli, worker, heavy, tmp_path, kind, split):
    def write(name):
        (tmp_path / name).mkdir()
        if kind == "gguf":
            return tiny.write_gguf(heavy, tmp_path / name / f"{name}.gguf", shards=2)
        return tiny.write_checkpoint(heavy, tmp_path / name, dtype="F32")

    model, bare, stocked = write("mine"), worker(), worker("-m", write("copy"))
    expected, whole = load(cli, bare, model, *beside(split, bare))
    found, share = load(cli, stocked, model, *beside(split, stocked))
    assert found == expected and share < 0.01 and whole > 1


def test_a_copy_is_converted_as_the_client_would(cli, worker, hybrid):
    bare, stocked = worker(), worker("-m", hybrid)
    expected, _ = load(cli, bare, hybrid, "--quant", "q8_0", *beside("tensor", bare))
    found, share = load(cli, stocked, hybrid, "--quant", "q8_0", *beside("tensor", stocked))
    assert found == expected and share < 0.5


def test_what_differs_in_a_copy_is_sent(cli, worker, heavy, tmp_path):
    model = tiny.write_gguf(heavy, tmp_path / "model.gguf")
    data = bytearray(model.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    (tmp_path / "tuned.gguf").write_bytes(data)
    bare, stocked = worker(), worker("-m", tmp_path / "tuned.gguf")
    found, share = load(cli, stocked, model, *alone(stocked))
    assert found == load(cli, bare, model, *alone(bare))[0] and 0.01 < share < 0.3


def test_a_cache_outlasts_its_worker_and_heals(cli, worker, heavy, tmp_path):
    model, folder = tiny.write_gguf(heavy, tmp_path / "model.gguf"), tmp_path / "kept/here"
    flags = ("--cache", "1G", "--set", f"worker.cache_path={folder}")
    first = worker(*flags)
    expected, share = load(cli, first, model, *alone(first))
    assert share > 1
    first.kill()
    second = worker(*flags)
    found, share = load(cli, second, model, *alone(second))
    assert found == expected and share < 0.01
    damaged = max(folder.iterdir(), key=lambda each: each.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[::-1])
    found, share = load(cli, second, model, *alone(second))
    assert found == expected and share > 0.01
    assert load(cli, second, model, *alone(second))[1] < 0.01


def test_a_full_disk_or_a_kill_leaves_no_piece_that_passes_for_whole(cli, worker, heavy, tmp_path):
    model, folder = tiny.write_gguf(heavy, tmp_path / "model.gguf"), tmp_path / "kept"
    flags = ("--cache", "1G", "--set", f"worker.cache_path={folder}")
    cramped = worker(*flags)
    resource.prlimit(cramped.process.pid, resource.RLIMIT_FSIZE, (300_000, 300_000))
    expected, _ = load(cli, cramped, model, *alone(cramped))
    assert "no more of this model is kept" in cramped.log()
    assert all(each.stat().st_size < 300_000 for each in folder.iterdir())

    roomy = worker(*flags)
    assert load(cli, roomy, model, *alone(roomy))[0] == expected
    roomy.kill()
    for number, piece in enumerate(sorted(folder.iterdir())):
        data = piece.read_bytes()  # as a kill leaves it, or a power cut
        piece.write_bytes([b"", data[:-1], data[:8] + bytes(len(data) - 8)][number % 3])
    later = worker(*flags)
    found, share = load(cli, later, model, *alone(later))
    assert found == expected and share > 0.99
    assert load(cli, later, model, *alone(later))[1] < 0.01


def test_a_cache_of_version_1_is_read_and_a_later_one_left_alone(cli, worker, heavy, tmp_path):
    model, folder = tiny.write_gguf(heavy, tmp_path / "model.gguf"), tmp_path / "kept"
    folder.mkdir()
    stored = [each.data.tobytes() for each in GGUFReader(model).tensors]
    for data in stored:
        (folder / f"{xxh3_128_hexdigest(data)}.v1.piece").write_bytes(data)
    later = folder / f"{xxh3_128_hexdigest(stored[0])}.v2.piece"
    later.write_bytes(bytes(2 << 20))
    far = worker("--cache", "1G", "--set", f"worker.cache_path={folder}")
    assert load(cli, far, model, *alone(far))[1] < 0.01
    worker("--cache", "1M", "--set", f"worker.cache_path={folder}")
    assert sum(each.stat().st_size for each in folder.glob("*.v1.piece")) <= 1 << 20
    assert later.exists()


def test_a_cache_keeps_its_bound_and_still_helps(cli, worker, heavy, dense, tmp_path):
    model, folder = tiny.write_gguf(heavy, tmp_path / "model.gguf"), tmp_path / "kept"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    limit = model.stat().st_size // 2
    far = worker("--cache", limit, "--set", f"worker.cache_path={folder}")
    shares = [load(cli, far, each, *alone(far))[1] for each in (model, model, dense, dense)]
    assert sum(each.stat().st_size for each in folder.glob("*.piece")) <= limit
    assert 0.4 < shares[1] < 0.7 and shares[3] < 0.2
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_and_a_restart_binds_at_once(cli, worker, dense, number):
    far = worker()
    endless = ("run", "-m", dense, *rigs.prompt(3), "--ignore-eos", "-t", 1)
    words, _ = cli.line([*endless, *beside("tensor", far)])
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
        client.stdout.read(1)
        far.process.send_signal(number)
        assert far.process.wait(rigs.PATIENCE) == 0
        assert far.address.encode() in client.communicate()[1] and client.returncode == 1
    assert "Its memory is free" in far.log()
    cli.greedy(dense, *RUN, *alone(worker(port=far.port)))


def test_a_taken_port_is_named(cli, worker):
    assert "Name a free port" in cli.refusal("worker", "--listen", worker().address)


def test_callers_that_say_nothing_keep_no_client_out(cli, worker, dense, stack):
    far = worker()
    for _ in range(140):
        stack.enter_context(socket.create_connection(("127.0.0.1", far.port)))
    cli.greedy(dense, *RUN, *alone(far))


def test_an_isolated_child_ends_with_its_parent(cli, dense):
    flags = (*rigs.prompt(3), "--ignore-eos", "-t", 1, *device(plugin="auto", isolate="true"))
    words, _ = cli.line(["run", "-m", dense, *flags])
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        parent.stdout.read(1)
        parent.kill()
        parent.communicate(timeout=rigs.PATIENCE)  # the child holds standard error open
        wait_for(lambda: parent.poll() == -signal.SIGKILL, "the parent's end")
