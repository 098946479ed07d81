"""Settings files that name several local devices."""

import pytest


@pytest.fixture
def devices(tmp_path):
    """devices("cpu-generic", "cpu-generic", memory="9M") gives the flags for d0 and d1."""

    def write(*plugins, **keys):
        path = tmp_path / f"devices-{len(list(tmp_path.iterdir()))}.ini"
        options = "".join(f"{key} = {value}\n" for key, value in keys.items())
        path.write_text(
            "".join(
                f"[device.d{number}]\nplugin = {plugin}\nthreads = 1\n{options}"
                for number, plugin in enumerate(plugins)
            )
        )
        return "--config", path

    return write


@pytest.fixture
def tuned(cli):
    """The plugin that is chosen when nothing names one, among those for the CPU."""
    plugins = cli.json("probe")["plugins"]
    usable = [
        each["name"] for each in plugins if each["usable"] and each["name"].startswith("cpu-")
    ]
    return min(usable, key=lambda name: name == "cpu-generic")
