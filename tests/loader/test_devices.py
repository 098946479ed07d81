"""Which plugin a device gets: the search, the automatic choice, sections and fallbacks."""

import shutil

import pytest
from loader_rigs import assert_says

GPU = "capabilities=gpu\npriority=1000\nrequire.driver=13.0\ntoolkit=13.0\nrequire.gpu="


def devices(done):
    assert done.returncode == 0, done.stderr
    return [line.split("|") for line in done.stdout.splitlines()]


@pytest.fixture
def ini(tmp_path):
    def write(text):
        (tmp_path / "s.ini").write_text(text)
        return tmp_path / "s.ini"

    return write


def test_the_best_usable_plugin_is_chosen_aloud(make_plugin, loader, probe, mark):
    make_plugin("wrong-answer", "priority=3000\n", name="broken")
    make_plugin("none", "priority=4000\ncapabilities=partial\n", name="partial")
    make_plugin("none", "priority=4000\ncapabilities=remote\n", name="remote")
    folder = make_plugin("chatter", "priority=2000\nfuture.key=1\n", name="good").parent
    done = loader("open", f"plugins.path={folder}")
    assert_says(done.stderr, "broken.so refused: it gives a wrong answer", "Using good on ")
    assert mark.read_text().split() == ["wrong-answer", "chatter"]
    report = probe("--set", f"plugins.path={folder}")
    assert report["chosen"] == "good"
    assert "priority, 2000, is the highest" in report["why"]


def test_the_closest_gpu_target_wins(make_plugin, driver, loader, probe):
    driver("13000 121")
    for target in ["90-ptx", "120", "120a", "120f", "121", "121a"]:
        folder = make_plugin("gpu-12.1", f"{GPU}{target}\n", name=f"sm{target}").parent
    for best in ["sm121a", "sm121", "sm120f", "sm120", "sm90-ptx"]:
        assert devices(loader("open", f"plugins.path={folder}"))[0][1] == best
        assert probe(folder)["chosen"] == best
        (folder / f"{best}.so").unlink()


def test_among_unlike_gpus_the_one_that_fits_is_taken(make_plugin, driver, loader):
    driver("13000 86 121")
    path = make_plugin("mixed-gpus", f"{GPU}121a\n")
    assert devices(loader("open", f"plugins.use={path}"))[0][2] == "Mock GPU 1"
    done = loader("open", f"device.a.plugin={path}", "device.a.index=0")
    assert (done.returncode, "(8.6)" in done.stderr) == (1, True)


def test_auto_stands_wherever_a_plugin_is_named_and_keeps_to_the_index(make_plugin, driver, loader):
    driver("13000 86 121")
    folder = make_plugin("mixed-gpus", f"{GPU}121a\n").parent
    found = f"plugins.path={folder}"
    ways = [
        ["plugins.use=auto", "device.a.plugin=cpu-generic"],
        ["device.a.plugin=absent", "device.a.fallback=auto"],
        ["device.a.plugin=auto", "device.a.index=1"],
    ]
    for way in ways:
        assert devices(loader("open", found, *way))[0][1:3] == ["made", "Mock GPU 1"]
    done = loader("open", found, "device.a.plugin=auto", "device.a.index=7")
    assert (done.returncode, "device 7 is asked for" in done.stderr) == (1, True)


@pytest.mark.parametrize("state", ["absent", "without GPUs"])
def test_without_a_gpu_the_choice_says_why_and_a_request_fails(
    state, make_plugin, driver, loader, probe, mark
):
    why = "libcuda.so.1 cannot be loaded"
    if state != "absent":
        driver("13000")
        why = "no CUDA-capable device is detected"
    elif probe("--dump-host")["cuda_driver"]:
        pytest.skip("this machine has an NVIDIA driver")
    make_plugin("gpu-12.1", f"{GPU}90a\n", name="other")
    path = make_plugin("gpu-12.1", f"{GPU}121a\n")
    done = loader("open", f"plugins.path={path.parent}")
    assert devices(done)[0][1].startswith("cpu-")
    assert done.stderr.count(why) == 1
    done = loader("open", f"plugins.path={path.parent}", "plugins.use=made")
    assert (done.returncode, done.stdout, why in done.stderr) == (1, "", True)
    assert not mark.exists()


def test_the_search_has_an_order_and_never_takes_the_working_folder(
    make_plugin, loader, probe, mark, monkeypatch
):
    first = make_plugin("only-f16", folder="first")
    second = make_plugin("only-f32", folder="second")
    monkeypatch.setenv("SPARKPLUG_PLUGIN_PATH", ":/absent::")
    done = loader("open", "plugins.use=made", cwd=first.parent)
    assert_says(done.stderr, "no plugin named made", "cpu-generic", "plugins.path")
    monkeypatch.setenv("SPARKPLUG_PLUGIN_PATH", str(second.parent))
    devices(loader("open", "plugins.use=MADE.so"))
    devices(loader("open", "plugins.use=made", f"plugins.path={first.parent}"))
    assert mark.read_text().split() == ["only-f32", "only-f16"]
    listed = probe("--as-host", "gb10", "--set", f"plugins.path={first.parent}")["plugins"]
    assert (listed[1]["path"], listed[1]["hidden_by"]) == (str(second), str(first))


def test_sections_give_order_options_caps_and_shares(build, ini, loader, tmp_path):
    (tmp_path / "my plügins").mkdir()
    shutil.copy(build / "lib/sparkplug/cpu-generic.so", tmp_path / "my plügins/copy.so")
    path = ini(
        "[device.one]\nplugin = cpu-generic\nthreads = 1\nmemory = 2G\n"
        "[device.Two]\nplugin = my plügins/copy.so\nthreads = 2\n"
        "[device.unused]\nplugin = absent\n"
        "[placement]\ndevices = two, ONE\nshares = one:1, two:2.5\n"
    )
    two, one = devices(loader("open", path))
    assert (two[0], two[3:], one[0], one[3:]) == ("two", ["0", "2.5"], "one", [str(2 << 30), "1"])
    assert (one[2].split(", ")[-1], two[2].split(", ")[-1]) == ("1 thread", "2 threads")
    assert devices(loader("open", path, "plugins.threads=1"))[0][2].endswith("1 thread")
    done = loader("open", path, "plugins.use=cpu-generic")
    assert [each[0] for each in devices(done)] == ["cpu-generic"]
    assert "not [device.one]" in done.stderr


def test_nothing_is_substituted_without_a_fallback(make_plugin, ini, loader):
    section = f"[device.a]\nplugin = {make_plugin('wrong-answer')}\n"
    done = loader("open", ini(section))
    assert (done.returncode, done.stdout) == (1, "")
    assert "s.ini:2: device a: made.so refused" in done.stderr
    done = loader("open", ini(section + "fallback = cpu-generic\n"))
    assert devices(done)[0][:2] == ["a", "cpu-generic"]
    assert_says(done.stderr, "falls back to cpu-generic", "wrong answer")


ONE = "[device.a]\nplugin = cpu-generic\n"


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (ONE + "thread = 2", ["s.ini:3:", "device.a.thread", "nearest known key is threads"]),
        (ONE + "memroy = 2G", ["s.ini:3:", "nearest known key is memory"]),
        (ONE + "threads = many", ["s.ini:3:", "threads"]),
        ("[device.a]\nplugn = x", ["s.ini:2:", "nearest known key is plugin"]),
        ("[device.a]\nmemory = 1G", ["s.ini:2:", "names no plugin"]),
        (ONE + "[placement]\ndevices = a, b", ["s.ini:4:", "names b", "devices: a"]),
        (ONE + "[placement]\nshares = b:1", ["s.ini:4:", "names b"]),
        (ONE + ONE.replace(".a", ".b") + "[placement]\nshares = a:1", ["nothing to b"]),
        ("[plugins]\npath = absent", ["s.ini:2:", "cannot search", "absent"]),
    ],
)
def test_wrong_sections_give_their_line(text, phrases, ini, loader):
    done = loader("open", ini(text))
    assert done.returncode == 2
    assert_says(done.stderr, *phrases)
