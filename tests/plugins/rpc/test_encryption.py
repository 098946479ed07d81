"""What a relay between a client and its worker can read of a keyed link, and do to it."""

import itertools
import json
import os
import struct
from contextlib import closing

import pytest
import rpc_records as records
import rpc_rigs as rigs
from gguf import GGUFReader
from rpc_rigs import RUN, SCORED, alone, beside, device
from server_client import wait_for

OPENINGS = {"up": rigs.GREETING + rigs.REQUEST, "down": rigs.GREETING + rigs.VERDICT}
PLAIN_WORKER = ("--set", "worker.encrypt=false")
PLAIN_CLIENT = ("--set", "device.rpc1.encrypt=false")
FORGED = "sent bytes that fail authentication"


class Tap:
    """Keeps what passes a relay: of each connection, the bytes up and then those down."""

    def __init__(self):
        self.streams = []

    def __call__(self):
        self.streams.append(kept := bytearray())
        return lambda data: kept.extend(data) or data

    def shows(self, secret):
        return any(secret in each for each in self.streams)


@pytest.fixture
def tapped(cli, worker, relay, dense, key):
    """A tensor split's log-probabilities, the client's messages, and all of its traffic."""

    def run(worker_flags=(), client_flags=()):
        tap = Tap()
        link = relay(worker("--key-file", key, *worker_flags), up=tap, down=tap)
        # The worker comes first, as the first rank looks the ids up.
        flags = device("rpc1", plugin="rpc-tcp", address=link.address, key_file=key)
        flags += [*device("near", plugin="auto"), "--split", "tensor", "-ts", "rpc1:1,near:1"]
        flags += client_flags
        done = cli("run", "-m", dense, *SCORED, "--temp", 0, "-t", 1, "--json", *flags)
        return json.loads(done.stdout)["logprobs"], done.stderr, tap

    return run


def test_only_both_ends_together_put_ids_weights_and_sums_on_the_wire(tapped, dense):
    expected, _, plain = tapped(PLAIN_WORKER, PLAIN_CLIENT)
    ids = struct.pack("<8i", *map(int, RUN[1].split(",")[20:28]))
    matrix = next(each for each in GGUFReader(dense).tensors if "ffn_up" in each.name)
    secrets = [ids, matrix.data.tobytes()[:32], matrix.name.encode()]
    for way, stream in zip(OPENINGS, plain.streams[-2:], strict=True):  # between the ranks
        parts = []
        rigs.Frames(lambda kind, body, parts=parts: parts.append(body), OPENINGS[way])(stream)
        secrets.append(max(parts[-20:], key=len)[:32])
    for each in secrets:
        assert len(each) > 8 and any(each) and plain.shows(each), each

    openings = set()
    for flags in ((), ()), (PLAIN_WORKER, ()), ((), PLAIN_CLIENT):
        found, told, tap = tapped(*flags)
        assert found == expected and not any(map(tap.shows, secrets))
        assert ("stays encrypted" in told) == bool(flags[1])
        openings.add(bytes(tap.streams[0][OPENINGS["up"] :][:20]))
    assert len(openings) == 3  # the same first request, under three keys


def test_two_workers_encrypt_their_own_link_if_either_does(cli, worker, relay, dense, key):
    for flags in (PLAIN_WORKER, ()), ((), PLAIN_WORKER), (PLAIN_WORKER, PLAIN_WORKER):
        tap = Tap()
        first = relay(worker("--key-file", key, *flags[0]), down=tap)
        words = ["--split", "tensor", "-ts", "a:1,b:1"]
        peers = (first, worker("--key-file", key, *flags[1]))
        for name, peer, is_plain in zip("ab", peers, flags, strict=True):
            keys = {"address": peer.address, "key_file": key, "encrypt": not is_plain}
            words += device(name, plugin="rpc-tcp", **keys)
        cli.greedy(dense, *rigs.prompt(3), "-n", 2, "-c", 64, *words)
        ready = rigs.frame(rigs.READY, is_call=False)
        assert tap.streams[-1][OPENINGS["down"] :].startswith(ready) == all(flags)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


# Each is given the last three records, and says what goes in the place of the last two.
CHANGES = {
    "text": lambda old, one, two: flip(one, 4) + two,
    "tag": lambda old, one, two: flip(one, len(one) - 1) + two,
    "length": lambda old, one, two: flip(one, 0) + two,
    "replayed": lambda old, one, two: old + one + two,
    "reordered": lambda old, one, two: two + one,
    "dropped": lambda old, one, two: two,
    "injected": lambda old, one, two: rigs.frame(rigs.PULSE, is_call=False) + one + two,
}


def spoiling(change, way, connection, after):
    """A relay's filters. One connection has a record held back until the next, or a pulse."""
    numbers = itertools.count()

    def make():
        seen, is_chosen = [], next(numbers) == connection

        def look(record):
            seen.append(record)
            if not is_chosen or len(seen) not in (after, after + 1):
                return record
            return b"" if len(seen) == after else change(*seen[-3:])

        return records.Records(look, OPENINGS[way])

    return {way: make}


@pytest.mark.parametrize("way", OPENINGS)
@pytest.mark.parametrize("link", ["client", "rank"])
def test_a_changed_record_is_an_error_and_never_a_result(cli, worker, relay, dense, key, link, way):
    far = worker("--key-file", key)
    run = ("run", "-m", dense, *rigs.prompt(3), "-n", 60, "--ignore-eos", "-t", 1, "--json")
    for number, change in enumerate(CHANGES.values()):
        middle = relay(far, **spoiling(change, way, link == "rank", 10 + 5 * number))
        before = len(far.log())
        done = cli(*run, *beside("tensor", middle, timeout=3), "--key-file", key, status=1)
        assert not done.stdout or "error" in json.loads(done.stdout)
        wait_for(lambda: FORGED in done.stderr + far.log()[before:], "the reason", 20)  # noqa: B023
    cli(*run, *beside("tensor", far), "--key-file", key)


def test_bytes_that_never_make_a_record_do_not_keep_a_link_alive(cli, worker, relay, dense, key):
    """The worker's pulses would take minutes to fill a record of this length."""
    longest = struct.pack("<I", records.MOST_TEXT)
    link = relay(worker("--key-file", key), **spoiling(lambda *_: longest, "down", 0, 3))
    flags = alone(link, key_file=key, timeout=0.5)
    assert "has been silent for 0.5 s" in cli.refusal("run", "-m", dense, *RUN, *flags)


@pytest.mark.parametrize(
    ("way", "at", "words"),
    [
        ("up", 16, "has the wrong key"),  # the public key
        ("up", rigs.GREETING + 20, "has the wrong key"),  # encrypt
        ("up", rigs.GREETING + 24, "has the wrong key"),  # has_aes
        ("down", 8, "upgrade both"),
        ("down", 12, "has no key"),
        ("down", 16, "has the wrong key"),
        ("down", rigs.GREETING + 4, "cannot prove the key"),  # the cipher
    ],
)
def test_a_changed_handshake_is_refused(cli, worker, relay, dense, key, way, at, words):
    def make():
        passed = 0

        def change(data):
            nonlocal passed
            start, passed = passed, passed + len(data)
            return flip(data, at - start) if start <= at < passed else data

        return change

    link = relay(worker("--key-file", key, *PLAIN_WORKER), **{way: make})
    assert words in cli.refusal("run", "-m", dense, *RUN, *alone(link, key_file=key))


@pytest.mark.parametrize("has_aes", [False, True])
def test_a_client_of_our_own_is_understood_past_a_change_of_key(worker, key, has_aes):
    far = worker("--key-file", key)
    with open("/proc/cpuinfo") as cpus:
        takes_aes = has_aes and "aes" in cpus.read().split()
    with closing(rigs.Client(far, bytes.fromhex(key.read_text()), has_aes=has_aes)) as client:
        assert client.cipher == (records.AES if takes_aes else records.CHACHA)
        assert client.call(rigs.OPEN, rigs.text(""))[0] == 0
        assert ("AES-128-GCM" if takes_aes else "ChaCha20-Poly1305") in far.log()
        pulse = rigs.frame(rigs.PULSE, is_call=False)
        count = records.RECORDS_PER_KEY if has_aes else 1
        client.socket.sendall(b"".join(client.encrypt(pulse) for _ in range(count)))
        data = os.urandom(1 << 20)
        buffer = struct.pack("<Q6IQ", 1, 1, 0, 0, len(data) // 4, 1, 1, 0) + rigs.text("data")
        assert client.call(rigs.ALLOCATE, buffer)[0] == 0
        assert client.call(rigs.UPLOAD, struct.pack("<QQ", 1, 0) + data)[0] == 0
        assert client.call(rigs.DOWNLOAD, struct.pack("<3Q", 1, 0, len(data))) == (0, data)


def test_an_engine_is_taken_only_where_no_link_is_encrypted(cli, worker, dense, key, build):
    plugin, taken = build / "tests/lib/engine.so", "would have used its engine"
    far = worker("--key-file", key, "--plugin", plugin, *PLAIN_WORKER)
    run = ("run", "-m", dense, *rigs.prompt(3), "-n", 2, "-c", 64, "-t", 1, "--plugin", plugin)
    run += (*beside("tensor", far, far), "--key-file", key, *PLAIN_CLIENT)
    cli(*run)
    told = cli.refusal(*run, "--set", "placement.collective=nccl", status=2)
    assert "device rpc2 is encrypted" in told and "encrypt = false" in told
    assert taken in cli.refusal(*run, "--set", "device.rpc2.encrypt=off")

    with closing(rigs.Client(far, bytes.fromhex(key.read_text()), encrypt=True)) as client:
        assert client.call(rigs.OPEN, rigs.text(""))[0] == 0
        contacts = (rigs.text("rank") + rigs.text("") + bytes(8)) * 2
        group = struct.pack("<Q3IQ32x", 1, 0, 2, 1, 1024) + contacts + bytes(4)
        assert "cannot be encrypted" in client.call(rigs.ENTER, group)[1]
