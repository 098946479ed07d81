"""Runs a script in an emulated machine that has two Soft-RoCE ports, and no way out.

The machine is Debian's kernel and an initial RAM disk, which holds the files that it is given and
the libraries that they need. It needs no privileges, and takes nothing else from the host.
"""

import base64
import io
import lzma
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

# In the order of loading. rdma_rxe asks for crc32 only once it runs.
MODULES = ["crc32_generic", "dummy", "udp_tunnel", "ip6_udp_tunnel", "ib_core", "ib_uverbs"]
MODULES += ["rdma_rxe"]

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev /out
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
for module in {modules}; do insmod /modules/$module.ko; done
ip link set lo up
for port in 0 1; do
    ip link add port$port type dummy
    ip link set port$port mtu 9000 up
    ip address add 192.0.2.$((128 * port + 1))/25 dev port$port
    /bin/rdma link add rxe$port type rxe netdev port$port
done
cd /out && sh /script
stty -F /dev/ttyS1 raw
tar -cz . | base64 >/dev/ttyS1
reboot -f
"""


class Unavailable(Exception):
    """This machine cannot run the rig."""


def output(*words, **options):
    return subprocess.run(words, capture_output=True, check=True, **options).stdout


def unpack(package, folder):
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as tar:
        for member in (archive := tarfile.open(fileobj=tar.stdout, mode="r|")):  # noqa: SIM115
            name = Path(member.name).name
            stem, is_module, packing = name.partition(".ko")
            is_wanted = name.startswith("vmlinuz") or member.name.endswith("bin/busybox")
            if member.isfile() and (is_wanted or (is_module and stem in MODULES)):
                data = archive.extractfile(member).read()
                kept = f"{stem}.ko" if is_module else name.split("-")[0]
                (folder / kept).write_bytes(lzma.decompress(data) if packing else data)


def fetch_kernel(cache):
    """Its packages are unpacked, and never installed."""
    if (cache / "vmlinuz").exists():
        return
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as scratch:
        try:
            listing = output("apt-cache", "depends", "linux-image-amd64", text=True)
            image = re.search(r"Depends: (linux-image-\S+)", listing)[1]
            output("apt-get", "download", image, "busybox-static", cwd=scratch)
        except (OSError, subprocess.CalledProcessError, TypeError) as error:
            raise Unavailable(f"Debian's kernel package cannot be fetched: {error}") from error
        (made := Path(scratch) / "made").mkdir()
        for package in Path(scratch).glob("*.deb"):
            unpack(package, made)
        made.rename(cache)


def with_libraries(programs):
    listing = output("ldd", *programs, text=True)
    return {path: Path(path) for path in re.findall(r"\s(/\S+) \(0x", listing)}


def write_disk(path, files):
    """A cpio archive in the format "newc". A file is its bytes or its path."""
    folders = {str(parent) for name in files for parent in Path(name).parents} - {"/"}
    entries = [(name, 0o40755, b"") for name in sorted(folders)]
    entries += [(name, 0o100755, content) for name, content in files.items()]
    with path.open("wb") as disk:
        for number, (name, mode, content) in enumerate([*entries, ("TRAILER!!!", 0, b"")], 1):
            data = content.read_bytes() if isinstance(content, Path) else content
            title = name.lstrip("/").encode() + b"\0"
            fields = (number, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(title), 0)
            for part in (b"070701" + b"%08X" * 13 % fields + title, data):
                disk.write(part + bytes(-len(part) % 4))


def run(script, programs, data, cache, timeout=800):
    """Both map the guest's paths to the host's. Gives the texts that the script left in /out."""
    providers = sorted(Path("/usr/lib").glob("*/libibverbs/librxe-rdmav*.so"))
    rdma = shutil.which("rdma") or shutil.which("rdma", path="/sbin:/usr/sbin")
    if platform.machine() != "x86_64":
        raise Unavailable("the emulated machine is an x86-64, and this one is not")
    if not (providers and rdma and shutil.which("qemu-system-x86_64")):
        raise Unavailable("it needs qemu-system-x86, iproute2 and ibverbs-providers")
    fetch_kernel(cache)
    programs = programs | {"/bin/rdma": Path(rdma), str(providers[0]): providers[0]}
    files = programs | data | with_libraries(programs.values())
    files |= {f"/modules/{each.name}": each for each in cache.glob("*.ko")}
    files["/bin/busybox"] = cache / "busybox"
    files["/etc/libibverbs.d/rxe.driver"] = b"driver rxe\n"
    files["/init"] = INIT.format(modules=" ".join(MODULES)).encode()
    files["/script"] = script.encode()
    with tempfile.TemporaryDirectory() as scratch:
        disk, console, results = (Path(scratch) / name for name in ("disk", "console", "results"))
        write_disk(disk, files)
        command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "2048", "-no-reboot"]
        command += ["-nodefaults", "-nic", "none", "-display", "none"]
        command += ["-serial", f"file:{console}", "-serial", f"file:{results}"]
        command += ["-kernel", cache / "vmlinuz", "-initrd", disk]
        command += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"]
        output(*command, timeout=timeout)
        assert results.stat().st_size > 0, console.read_text(errors="replace")
        with tarfile.open(fileobj=io.BytesIO(base64.b64decode(results.read_bytes()))) as archive:
            members = [each for each in archive if each.isfile()]
            texts = {Path(each.name).name: archive.extractfile(each).read() for each in members}
        texts["console"] = console.read_bytes()
    return {name: text.decode(errors="replace") for name, text in texts.items()}
