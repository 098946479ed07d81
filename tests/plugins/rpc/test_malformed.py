"""Wrong messages get errors, and the worker goes on."""

import os
import random
import socket
import struct
from contextlib import closing

import pytest
import rpc_rigs as rigs
from rpc_rigs import ALLOCATE, COMPILE, DOWNLOAD, FREE, SUBMIT, UPLOAD, text
from server_client import Worker

TEMPORARY, EXCHANGE, CONSTANT, MATRIX, BORROWED = 0, 1, 2, 3, 6
F32, I32 = 0, 26
EMBED, ROUTE, ALL_REDUCE = 1, 11, 16
NONE = 2**32 - 1


@pytest.fixture
def far(cli, hybrid):
    """After its test it must still serve a model, and then stop cleanly."""
    flags = ["-m", hybrid, "-t", 1, *rigs.device("own", plugin="auto", memory="96M")]
    with closing(Worker(cli.program, flags)) as worker:
        yield worker
        assert worker.process.poll() is None, worker.log()[-6000:]
        cli.greedy(hybrid, *rigs.prompt(3), "-n", 2, "-c", 64, *rigs.alone(worker))
        worker.process.terminate()
        assert worker.process.wait(rigs.PATIENCE) == 0, worker.log()[-6000:]


def numbers(layout, *values):
    return struct.pack(f"<{layout}", *values)


def tensor(role, kind, columns, rows, buffer=0, extent=None):
    extent = int(role in (TEMPORARY, EXCHANGE)) if extent is None else extent
    return numbers("6IQ", role, kind, extent, columns, rows, 1, buffer) + text("t")


def node(op, inputs, outputs, attributes=b""):
    places = [*inputs, *[NONE] * (12 - len(inputs)), *outputs, *[NONE] * (4 - len(outputs))]
    return numbers("18I", op, *places, len(attributes)) + attributes


def graph(handle, tensors, nodes, group=0):
    return numbers("QQ3I", handle, group, len(tensors), len(nodes), 2) + b"".join(tensors + nodes)


def step(ids=(0,), plan=4, tokens=1, write=(2, 0, 4), read=(3, 0, 32), phase=0):
    head = numbers("Q7I6Q", plan, phase, tokens, 1, 0, 64, 1, 1, *write, *read)
    return head + numbers(f"{len(ids)}i", *ids)


TABLE, IDS, ROWS = (MATRIX, F32, 8, 4), (EXCHANGE, I32, 1, 2), (EXCHANGE, F32, 8, 2)
TENSORS = [tensor(*TABLE, 1), tensor(*IDS, 2), tensor(*ROWS, 3)]
LOOKUP = [node(EMBED, [0, 1], [2])]
# Row numbers up to 7 from ROUTE, into a table of 4.
ROUTED = [*TENSORS, tensor(TEMPORARY, I32, 1, 2), tensor(TEMPORARY, F32, 1, 2)]
ROUTING = [node(ROUTE, [2], [3, 4]), node(EMBED, [0, 3], [2])]


def group(handle, rank=0, count=2, capacity=1024, lanes=0):
    contact = text("rank") + text("") + numbers("II", 0, 0)
    head = numbers("Q3IQ32x", handle, rank, count, 0, capacity)
    return head + contact * min(count, 8) + numbers("I", lanes)


WRONG = [
    (999, b"", "unknown"),
    (rigs.REPLY, bytes(4), "unknown"),
    (rigs.OPEN, text(""), "already"),
    (rigs.OPEN, numbers("I", NONE), "malformed"),
    (rigs.OPEN, numbers("I4s", 4, b"abcd"), "malformed"),
    (ALLOCATE, numbers("Q", 3) + tensor(*ROWS), "not a new one"),
    (ALLOCATE, numbers("Q", 10) + tensor(EXCHANGE, F32, 1 << 20, 1 << 20), "no room"),
    (ALLOCATE, numbers("Q", 11) + tensor(MATRIX, F32, NONE, NONE), "exceeds"),
    (ALLOCATE, numbers("Q", 12) + tensor(MATRIX, 77, 8, 8), "unknown type"),
    (ALLOCATE, numbers("Q", 13) + tensor(BORROWED, F32, 8, 8), "no allocation"),
    (ALLOCATE, numbers("Q", 14) + tensor(*ROWS)[:-4], "malformed"),
    (UPLOAD, numbers("QQ", 3, 60) + bytes(8), "outside"),
    (UPLOAD, numbers("QQ", 3, 2**64 - 4) + bytes(8), "outside"),
    (UPLOAD, numbers("QQ", 4, 0) + bytes(8), "no buffer has the handle 4"),
    (UPLOAD, numbers("QQ", 1, 0) + bytes(128), "cannot change"),
    (rigs.ZEROS, numbers("3Q", 3, 0, 1 << 40), "outside"),
    (DOWNLOAD, numbers("3Q", 3, 0, 1 << 40), "outside"),
    (DOWNLOAD, numbers("3Q", 1, 0, 8), "not an exchange"),
    (DOWNLOAD, numbers("3Q", 0x7F0000001000, 0, 8), "no buffer"),
    (FREE, numbers("Q", 2), "a plan still names it"),
    (FREE, numbers("Q", 77), "nothing has it"),
    (rigs.OFFER, numbers("I", NONE), "lacks its"),
    (rigs.OFFER, numbers("I3Q16xQ", 1, 3, 0, 8, 1 << 50), "malformed"),
    (COMPILE, numbers("QQ3I", 20, 0, NONE, NONE, 1), "claims"),
    (COMPILE, graph(21, TENSORS, [node(EMBED, [0, 3], [2])]), "malformed"),
    (COMPILE, graph(22, TENSORS, [node(4000, [0, 1], [2])]), "unknown"),
    (COMPILE, graph(23, [tensor(MATRIX, F32, 8, 4000, 1), *TENSORS[1:]], LOOKUP), "another role"),
    (COMPILE, graph(24, [*TENSORS[:2], tensor(EXCHANGE, F32, 8, 99, 3)], LOOKUP), "another role"),
    (COMPILE, graph(25, [*TENSORS[:2], tensor(*ROWS, 66)], LOOKUP), "no buffer has"),
    (COMPILE, graph(26, TENSORS, LOOKUP, group=3), "no group"),
    (COMPILE, graph(27, ROUTED, ROUTING), "may be out of range"),
    (COMPILE, graph(28, ROUTED, ROUTING[::-1]), "read before"),
    (
        COMPILE,
        graph(29, [TENSORS[2], tensor(TEMPORARY, F32, 8, 2)], [node(ALL_REDUCE, [0], [1])]),
        "only a group's rank",
    ),
    (COMPILE, graph(30, TENSORS, [node(EMBED, [0, 1], [2], bytes(999) + b"\1")]), "Upgrade it"),
    (SUBMIT, step(ids=[4]), "out of range"),
    (SUBMIT, step(ids=[-1]), "out of range"),
    (SUBMIT, step(plan=3), "no plan"),
    (SUBMIT, step(tokens=3), "tokens"),
    (SUBMIT, step(phase=9), "phase"),
    (SUBMIT, step(write=(2, 8, 4)), "outside"),
    (SUBMIT, step(read=(3, 0, 1 << 62)), "outside"),
    (SUBMIT, step(ids=[]), "malformed"),
    (SUBMIT, numbers("Q7I", 4, 0, 1, 1, 0, 64, NONE, NONE), "cut short"),
    (rigs.ENTER, group(30, count=9), "malformed"),
    (rigs.ENTER, group(31, rank=2), "2 to 8 ranks"),
    (rigs.ENTER, group(32, capacity=1 << 60), "2 to 8 ranks"),
    (rigs.ENTER, group(33, capacity=1 << 27), "of its 96.0 MiB"),
    (rigs.ENTER, group(34, lanes=5), "at most 4 lanes"),
    (rigs.CONNECT, numbers("Q", 1), "no group"),
]


# Plan 4 looks up ids (buffer 2) in a table (1), for rows (3).
OPENING = [
    (rigs.OPEN, text("")),
    *((ALLOCATE, numbers("Q", n) + tensor(*each)) for n, each in enumerate((TABLE, IDS, ROWS), 1)),
    (UPLOAD, numbers("QQ32f", 1, 0, *range(32))),
    (COMPILE, graph(4, TENSORS, LOOKUP)),
]


def prepared(far):
    client = rigs.Client(far)
    assert "no device" in client.call(rigs.DESCRIBE)[1]
    assert [client.call(*each)[0] for each in OPENING] == [0] * 6
    return closing(client)


def test_each_wrong_request_gets_its_error_and_harms_nothing(far):
    with prepared(far) as client:
        for kind, body, words in WRONG:
            status, message = client.call(kind, body)
            assert status != 0 and words in message, (kind, words, message)
            assert client.call(SUBMIT, step(ids=[2])) == (0, numbers("8f", *range(16, 24)))


def test_a_later_clients_longer_attributes_are_taken_while_they_are_zero(far):
    with prepared(far) as client:
        longer = graph(5, TENSORS, [node(EMBED, [0, 1], [2], bytes(1000))])
        assert client.call(COMPILE, longer)[0] == 0
        assert client.call(SUBMIT, step(ids=[2], plan=5)) == (0, numbers("8f", *range(16, 24)))


def test_a_description_gives_the_abi_and_may_be_longer_or_shorter(cli, worker, relay, dense):
    far, versions = worker(), set()

    def resized(change):
        def look(kind, body):
            length = struct.unpack_from("<4xI", body + bytes(8))[0]
            if kind == rigs.REPLY and body.endswith(text("host")):
                versions.add(struct.unpack_from("<4H", body, 40))
                fields = change(body[8 : 8 + length])
                whole = numbers("II", 0, len(fields)) + fields + body[8 + length :]
                return rigs.frame(kind, whole, is_call=False)

        return relay(far, down=lambda: rigs.Frames(look, rigs.GREETING + rigs.VERDICT))

    expected = cli.greedy(dense, *rigs.RUN)["tokens"]
    for change in (lambda fields: fields + b"\xff" * 64, lambda fields: fields[:32]):
        assert cli.greedy(dense, *rigs.RUN, *rigs.alone(resized(change)))["tokens"] == expected
    ((major, minor, *workers),) = versions
    assert major == 1 and [major, minor] == workers


def test_a_wrong_index_never_reaches_the_plugin(cli, worker, monkeypatch):
    monkeypatch.setenv("SPK_TEST_FLAW", "telltale")  # it prints each step that it is given
    far = worker("--plugin", cli.flawed_plugin)
    with prepared(far) as client:
        assert client.call(SUBMIT, step(ids=[1]))[0] == 0
        assert "holds 4" in client.call(SUBMIT, step(ids=[4]))[1]
        assert client.call(UPLOAD, numbers("QQi", 2, 4, 1000))[0] == 0
        assert "holds 1000" in client.call(SUBMIT, step(ids=[1], tokens=2))[1]
    assert [line for line in far.log().splitlines() if line.startswith("prompt")] == ["prompt 1 64"]


def test_a_freed_handle_stays_dead_and_is_no_other_clients(far):
    with prepared(far) as client, closing(rigs.Client(far)) as other:
        assert other.call(rigs.OPEN, text(""))[0] == 0
        assert "no buffer" in other.call(DOWNLOAD, numbers("3Q", 3, 0, 8))[1]
        assert [client.call(FREE, numbers("Q", handle))[0] for handle in (4, 3)] == [0, 0]
        assert "no plan" in client.call(SUBMIT, step())[1]
        assert "no buffer" in client.call(DOWNLOAD, numbers("3Q", 3, 0, 8))[1]
        assert "not a new one" in client.call(ALLOCATE, numbers("Q", 3) + tensor(*ROWS))[1]


def test_a_weight_that_was_never_sent_is_never_read(far):
    with prepared(far) as client:
        assert client.call(ALLOCATE, numbers("Q", 5) + tensor(*TABLE))[0] == 0
        sent = graph(6, [tensor(*TABLE, 5), *TENSORS[1:]], LOOKUP)
        assert "not been uploaded whole" in client.call(COMPILE, sent)[1]


def test_wrong_frames_and_openings_end_only_their_own_session(far):
    with prepared(far) as client:
        client.socket.sendall(rigs.frame(UPLOAD, numbers("QQ", 9, 0), is_call=False))
        assert client.answer()[:2] == (rigs.FAULT, 1)
    with prepared(far) as client:
        client.socket.sendall(numbers("HHI", UPLOAD, 1, NONE))
        assert client.answer()[0] is None
    with prepared(far) as client:
        client.socket.sendall(rigs.frame(UPLOAD, bytes(100000))[:50000])
    for fields, words in [
        ({"timeout": 0}, "out of range"),
        ({"transport": 7}, "asks for RDMA"),
        ({"is_rank": 1, "from_rank": NONE, "to_rank": NONE}, "names a group"),
    ]:
        with closing(rigs.Client(far, **fields)) as client:
            assert client.verdict != 0 and words in client.reason
    for junk in (b"", b"GET / HTTP/1.1\r\n\r\n", rigs.greeting()[:50], rigs.greeting() + bytes(9)):
        with socket.create_connection(("127.0.0.1", far.port)) as link:
            link.sendall(junk)


def mutate(generator, body, keep=0):
    """Changes its length, or some of its words after the first `keep` bytes."""
    if len(body) < keep + 4 or generator.random() < 0.1:
        return (body + bytes(8))[: generator.randrange(keep, len(body) + 9)]
    changed = bytearray(body)
    for _ in range(generator.choice([1, 1, 2, 4])):
        end = generator.choice([len(body), min(len(body), 400)])
        at = generator.randrange(keep, end - 3, 4)
        old = struct.unpack_from("<I", changed, at)[0]
        edges = [0, 1, 2, old + 1, old - 1, old * 2, old + 64, 1 << 16, 1 << 31, NONE]
        struct.pack_into("<I", changed, at, generator.choice(edges) % 2**32)
    return bytes(changed)


def test_a_real_session_with_words_changed(cli, far, relay, hybrid):
    """Once the model is loaded, each request of its session is sent again, many times, spoilt."""
    recorded = []
    link = relay(far, up=lambda: rigs.Frames(lambda *request: recorded.append(request)))
    cli.greedy(hybrid, *rigs.prompt(2), "-n", 3, "-c", 64, "--draft", 1, *rigs.alone(link))
    kept = [each for each in recorded if each[0] not in (rigs.PULSE, FREE, rigs.CLOSE)]
    generator, handle = random.Random(int(os.environ.get("SPK_TEST_SEED", 1))), 1 << 20
    repeats = {COMPILE: 200, SUBMIT: 50, rigs.OFFER: 20, rigs.SUPPORTS: 10, ALLOCATE: 5}
    outcomes = {kind: set() for kind in repeats}
    with closing(rigs.Client(far)) as client:
        for kind, body in kept:
            assert client.call(kind, body)[0] == 0
            for _ in range(repeats[kind] if kind in (rigs.OFFER, rigs.SUPPORTS) else 0):
                outcomes[kind].add(client.call(kind, mutate(generator, body))[0] == 0)
        steps = {body[:8]: body for kind, body in kept if kind == SUBMIT}
        for kind, body in kept:
            for _ in range(repeats[kind] if kind in (COMPILE, ALLOCATE) else 0):
                made = numbers("Q", handle := handle + 1)
                is_taken = client.call(kind, made + mutate(generator, body, 8)[8:])[0] == 0
                outcomes[kind].add(is_taken)
                if is_taken and body[:8] in steps:
                    client.call(SUBMIT, made + steps[body[:8]][8:])
                assert (client.call(FREE, made)[0] == 0) == is_taken
            for _ in range(repeats[kind] if kind == SUBMIT else 0):
                outcomes[kind].add(client.call(kind, mutate(generator, body))[0] == 0)
    assert all(each == {True, False} for each in outcomes.values()), outcomes


def test_a_client_survives_a_workers_spoilt_replies(cli, worker, relay, dense):
    far, generator, errors = worker(), random.Random(1), 0
    run = ("-n", 60, "--ignore-eos")
    for victim in (*range(8), 20, 40, 50, 60):
        countdown = iter(range(victim, -9999, -1))

        def spoil(kind, body, countdown=countdown):
            if kind == rigs.REPLY and next(countdown) == 0:
                wrong = generator.choice([body + bytes(8), body[:-4], numbers("iI", 4, NONE)])
                return rigs.frame(kind, wrong, is_call=False)

        link = relay(far, down=lambda: rigs.Frames(spoil, rigs.GREETING + rigs.VERDICT))  # noqa: B023
        done = cli("run", "-m", dense, *rigs.prompt(3), *run, *rigs.alone(link), status=1)
        errors += f"{link.address} sent a malformed message" in done.stderr
    assert errors == 12
