"""rpc-rdma on real verbs, over Soft-RoCE. It proves the logic, and nothing of speed."""

import json
import re

import pytest
import softroce
from support import tiny

SCRIPT = """
export ASAN_OPTIONS=log_path=/out/report UBSAN_OPTIONS=log_path=/out/report
sparkplug keygen --key-file /key
start() {  # NAME SCHEME [FLAG]
    sparkplug worker --listen $2://127.0.0.1:0 --key-file /key $3 -t 1 >$1.address 2>$1.log &
    echo $! >$1.pid
    until [ -s $1.address ] || ! kill -0 $!; do sleep 0.2; done
}
run() {  # NAME FLAG...
    name=$1; shift
    sparkplug run -m /model.gguf -t 1 -c 2048 --temp 0 --ignore-eos -v "$@" >$name.out 2>$name.err
    echo $? >$name.status
}
interrupt() {  # NAME SIGNAL WORKER [FLAG]
    run $1 --prompt-tokens 1,2,3 --rpc rdma://$(cat $3.address) --split tensor -ts 1,1 \\
        --key-file /key --set device.rpc1.timeout=8 $4 &
    until [ -s $1.out ] || [ -s $1.status ]; do sleep 0.2; done
    kill -$2 $(cat $3.pid)
    wait $!
}
gpu=--plugin=/gpu_like.so
start one rdma --set=worker.encrypt=false; start two rdma $gpu; start plain tcp
one=$(cat one.address) two=$(cat two.address) plain=$(cat plain.address)
short="--prompt-tokens $(seq -s, 70) -n 8 --logprobs 3 --json --key-file /key"
# Emulation on a busy machine is slow to set a link up.
short="$short --set device.rpc1.timeout=120"
three="--split tensor -ts 1,1,1 --set device.rpc2.timeout=120"

for scheme in tcp rdma; do
    run layer-$scheme $short --rpc $scheme://$one --split layer -ts 1,1
    run tensor-$scheme $short --rpc $scheme://$one,$scheme://$two $three
done
run cable $short --rpc rdma://$one --split tensor -ts 1,1 --set device.rpc1.encrypt=false
sparkplug probe --link $two --key-file /key --json --deadline 300 \\
    --set device.link.timeout=120 >link.out
run pair $short --rpc rdma://$two --split tensor -ts 1,1 $gpu --set placement.sums=f32
run mixed $short --rpc tcp://$plain,rdma://$two $three --set device.rpc2.rails=1
far="--prompt-tokens 1 -n 1 --set device.far.plugin=rpc-rdma --set device.far.timeout=120"
far="$far --set device.far.key_file=/key"
run refused $far --set device.far.address=$plain
LD_PRELOAD=/astray.so run astray $far --set device.far.address=$one --set device.far.timeout=8

# The ports' GIDs move to other places in their tables.
for port in 0 1; do
    ip address flush dev port$port
    ip address add fe80::$((port + 1))/64 dev port$port
    ip address add fe80::$((port + 3))/64 dev port$port
    ip address add 192.0.2.$((128 * port + 7))/25 dev port$port
done
sleep 1
run moved $far --set device.far.address=$one

interrupt paused STOP one; kill -CONT $(cat one.pid)
interrupt killed KILL two $gpu
kill $(cat one.pid); wait $(cat one.pid); echo $? >one.status
"""


@pytest.fixture(scope="module")
def guest(build, sanitizer, tmp_path_factory):
    """What the script left. Its vocabulary makes the model several times the size of a ring."""
    if not (build / "lib/sparkplug/rpc-rdma.so").exists():
        pytest.skip("rpc-rdma was not built")
    if sanitizer == "thread":
        pytest.skip("the thread sanitizer cannot see what the adapter orders")
    sizes = {"num_attention_heads": 3, "num_key_value_heads": 3, "intermediate_size": 96}
    model = tiny.build("qwen3", num_hidden_layers=2, head_dim=32, vocab_size=6144, **sizes)
    path = tiny.write_gguf(model, tmp_path_factory.mktemp("verbs") / "model.gguf")
    names = ["bin/sparkplug"]
    names += [f"lib/sparkplug/{name}.so" for name in ("cpu-generic", "rpc-tcp", "rpc-rdma")]
    programs = {f"/{name}": build / name for name in names}
    programs["/astray.so"] = build / "lib/libastray.so"
    programs["/gpu_like.so"] = build / "tests/lib/gpu_like.so"
    reference = (build / "lib/sparkplug/cpu-generic.so").resolve()
    programs[str(reference)] = reference  # where that one looks for it
    try:
        left = softroce.run(SCRIPT, programs, {"/model.gguf": path}, build / "softroce")
    except softroce.Unavailable as reason:
        pytest.skip(f"Soft-RoCE cannot run here: {reason}")
    assert not {name: text for name, text in left.items() if name.startswith("report")}
    return left


def told(guest, name, status):
    assert int(guest[f"{name}.status"]) == status, guest[f"{name}.err"] + guest["console"]
    return guest[f"{name}.err"]


def reply(guest, name):
    told(guest, name, 0)
    found = json.loads(guest[f"{name}.out"])
    return found["tokens"], found["logprobs"]


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_rdma_gives_the_tokens_of_tcp(guest, split):
    assert reply(guest, f"{split}-rdma") == reply(guest, f"{split}-tcp")
    assert "RDMA rail" in guest[f"{split}-rdma.err"]
    assert "RDMA rail" not in guest[f"{split}-tcp.err"]


def test_rdma_is_encrypted_unless_both_ends_say_otherwise(guest):
    assert reply(guest, "cable") == reply(guest, "pair")
    assert guest["one.log"].count("over RDMA with no encryption") == 1
    assert set(re.findall(r"over RDMA with (.*)\.", guest["two.log"])) == {"AES-128-GCM"}


def test_a_link_has_a_rail_on_each_port(guest):
    rails = re.findall(r"RDMA rail \d of 2 joins (\S+) .* and (\S+) ", told(guest, "layer-rdma", 0))
    assert sorted(rails) == [("rxe0:1", "rxe0:1"), ("rxe1:1", "rxe1:1")]


def test_each_lane_of_two_gpus_has_both_rails(guest):
    """One more link is the device's own."""
    links = {name: told(guest, name, 0).count("RDMA rail 2 of 2") for name in ("cable", "pair")}
    assert links == {"cable": 1 + 1, "pair": 1 + 4}


def test_a_group_may_mix_transports(guest):
    assert reply(guest, "mixed") == reply(guest, "tensor-tcp")
    assert "RDMA rail 1 of 1" in guest["mixed.err"]


def test_gids_are_found_by_their_address(guest):
    assert "rxe0:1 (192.0.2.7)" in told(guest, "moved", 0)


def test_a_worker_without_rdma_says_so(guest):
    assert "asks for RDMA, and the worker has none" in told(guest, "refused", 1)


def test_a_link_that_carries_nothing_fails_its_set_up(guest):
    assert re.search(r"a test write between RDMA ports rxe.* did not", told(guest, "astray", 1))


def test_a_paused_and_a_killed_worker_are_named(guest):
    one, two = guest["one.address"].strip(), guest["two.address"].strip()
    assert f"the worker at {one} has been silent for 8 s" in told(guest, "paused", 1)
    assert f"device rpc1: the worker at {two}" in told(guest, "killed", 1)
    assert guest["one.status"] == "0\n"


def test_the_probe_times_both_rails_and_one(guest):
    link = json.loads(guest["link.out"])["link"]
    assert (link["transport"], link["rails"], link["encrypted"]) == ("rdma", 2, True)
    assert 0 < link["bits_per_second_on_one_rail"] != link["bits_per_second"]
