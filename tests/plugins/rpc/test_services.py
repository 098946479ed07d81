"""The Slurm example, with stand-ins for Slurm's two commands, and the systemd unit's command."""

import configparser
import json
import os
import shlex
import subprocess
from contextlib import closing
from pathlib import Path

import rpc_rigs as rigs
from server_client import Program

SERVICES = Path(__file__).resolve().parents[3] / "tools/services"
STAND_INS = {
    "scontrol": r"printf '%s\n' first 127.0.0.1",
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
}


def test_the_slurm_job_runs_and_leaves_nothing(cli, dense, tmp_path):
    tools, job = tmp_path / "tools", tmp_path / "job"
    tools.mkdir(), job.mkdir()
    for name, script in STAND_INS.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    path = f"{tools}:{cli.program.parent}:{os.environ['PATH']}"
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "two", "LISTEN": "127.0.0.1", "PATH": path}
    words = [dense, "run", *rigs.RUN, "-t", 1, "--split", "layer", "-ts", "1,1", "--json"]
    command = [SERVICES / "sparkplug.sbatch", *map(str, words)]
    done = subprocess.run(command, env=os.environ | slurm, cwd=job, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["devices"] == ["local", "rpc1"]
    assert "Stopping." in done.stderr and not list(job.iterdir())


def test_the_units_command_takes_all_from_the_users_file(cli, dense, tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(SERVICES / "sparkplug-worker.service")
    key = cli("keygen").stdout.strip()
    settings = "[worker]\nlisten = 127.0.0.1:0\nkey_file = key\n[plugins]\nthreads = 1\n"
    (tmp_path / "config/sparkplug/sparkplug.ini").write_text(settings)
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/sparkplug").symlink_to(cli.program)
    variables = unit["Service"]["Environment"].replace("%h", str(tmp_path))
    command = ["env", *shlex.split(variables), *shlex.split(unit["Service"]["ExecStart"])]
    with closing(Program(command, r"127\.0\.0\.1:([1-9]\d*)")) as far:
        cli.greedy(dense, *rigs.RUN, "--rpc", f"127.0.0.1:{far.port}", "--key-file", key)
        assert "has taken" in far.log()
