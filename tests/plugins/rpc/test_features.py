"""A remote device has its plugin's features, and both ends hold nodes to them."""

import struct
from contextlib import closing

import rpc_rigs as rigs
from rpc_rigs import ALLOCATE, COMPILE, device, text
from test_malformed import ROWS, graph, node, numbers, tensor

SCALE = 17
NEWER_CASES = (
    "gate/general/2,scale/1,select_columns/1,window/f16/0,sinks/i8/1,shared/f16/1,gpt_oss/1"
)


def check(cli, far):
    flags = ["--check", "--filter", f"add/0,{NEWER_CASES}", *device("rpc-tcp", address=far.address)]
    (plugin,) = cli.json("probe", "rpc-tcp", *flags)["plugins"]
    counts = [plugin["check"][outcome] for outcome in ("passed", "declined", "failed")]
    return plugin["devices"][0]["features"], counts


def compile_scale(far):
    """By a client that has not asked what the device can do."""
    with closing(rigs.Client(far)) as client:
        assert client.call(rigs.OPEN, text(""))[0] == 0
        for handle in 1, 2:
            assert client.call(ALLOCATE, numbers("Q", handle) + tensor(*ROWS))[0] == 0
        nodes = [node(SCALE, [0], [1], struct.pack("<2f", 2, 30))]
        return client.call(COMPILE, graph(3, [tensor(*ROWS, 1), tensor(*ROWS, 2)], nodes))


def features_of_reference(cli):
    return cli.json("probe", "cpu-generic")["plugins"][0]["devices"][0]["features"]


def test_a_worker_carries_the_ops_of_its_plugin(cli, worker):
    far = worker("--plugin", "cpu-generic")
    assert check(cli, far) == (features_of_reference(cli), [8, 0, 0])
    assert compile_scale(far)[0] == 0


def test_an_isolated_device_carries_them_too(cli, worker):
    far = worker(*device("apart", plugin="cpu-generic", isolate="true"))
    assert check(cli, far) == (features_of_reference(cli), [8, 0, 0])


def test_a_plugin_of_abi_1_0_is_sent_nothing_newer(build, cli, worker):
    far = worker("--plugin", build / "tests/compatibility/frozen.so")
    assert check(cli, far) == ([], [1, 7, 0])
    assert "does not know the scale op" in compile_scale(far)[1]
