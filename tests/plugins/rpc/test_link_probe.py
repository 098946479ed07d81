"""plugin-probe's reading of a link, and its advice on a machine."""

import json
import socket
from contextlib import closing

import pytest
from server_client import Worker

PORT = {
    "device": "roce0",
    "state": "ACTIVE",
    "link": "Ethernet",
    "gids": [{"address": "192.0.2.1"}],
}
SOUND = PORT | {"mtu": 9000, "pcie_lanes": 4, "pcie_gigatransfers": 32}
HOSTS = {
    "": {"rdma_ports": [SOUND, {"state": "DOWN"}], "locked_limit": 1 << 30},
    "no_adapter": {"rdma_ports": []},
    "ports_down": {"rdma_ports": [{"state": "DOWN"}]},
    "no_address": {"rdma_ports": [SOUND | {"gids": [{"address": "fe80::1"}]}]},
    "mtu": {"rdma_ports": [SOUND | {"mtu": 1500}]},
    "pcie": {"rdma_ports": [SOUND | {"pcie_lanes": 2}]},
    "locked_memory": {"locked_limit": 8 << 20},
    "kexec_handover": {"cma_total": 0, "cma_free": 940604 << 10},
}


@pytest.mark.parametrize("cause", HOSTS)
def test_each_known_cause_is_named(cli, tmp_path, cause):
    host = cli.json("probe", "--as-host", "gb10", "cpu-generic", status=None)["host"]
    (tmp_path / "host.json").write_text(json.dumps(host | HOSTS[cause]))
    flags = ("probe", "--as-host", tmp_path / "host.json")
    advice = cli.json(*flags)["advice"]
    assert " ".join(advice) == cause
    assert all(text in cli(*flags).stdout for text in advice.values())


def test_a_link_is_timed_by_address_or_by_section(cli, tmp_path):
    key = tmp_path / "key"
    cli("keygen", "--key-file", key)
    with closing(Worker(cli.program, ["--key-file", key, "-t", 1])) as worker:
        link = cli.json("probe", "--link", f"tcp://{worker.address}", "--key-file", key)["link"]
        assert (link["transport"], link["rails"], link["encrypted"]) == ("tcp", 0, True)
        assert 1e-6 < link["round_trip_seconds"] < 0.1 and 1e7 < link["bits_per_second"] < 1e12
        section = f"[device.far]\nplugin = rpc-tcp\naddress = {worker.address}\nkey_file = key"
        (tmp_path / "s.ini").write_text(section)
        shown = cli("probe", "--link", "far", "--config", tmp_path / "s.ini").stdout
        assert "TCP, encrypted" in shown and "Gb/s   190 to 200" in shown
        assert "key" in cli.json("probe", "--link", worker.address, status=1)["link"]["error"]
        # Without a scheme, it takes RDMA or says why not.
        link = cli.json("probe", "--link", worker.address, "--key-file", key)["link"]
        assert link["transport"] == "rdma" or link["no_rdma"]


def test_a_worker_that_is_not_there_is_a_failure(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in cli("probe", "--link", address, status=1).stdout
        assert "--link" in cli("probe", "--link", address, "--check", status=2).stderr
