"""A hybrid replays its accepted drafts, so that a draft takes no recurrent state."""

from models import trained
from support.shape_file import write_shape

GIB = 1 << 30


def test_64_drafting_streams_of_a_27b_hybrid_fit_64_gib(cli, tmp_path):
    path = write_shape("qwen3.6-27b", tmp_path / "27b.gguf", "--sparse")
    flags = ("plan", "-m", path, "--as-host", "gb10", "--parallel", 64, "-c", 262144, "--draft")
    assert cli.json(*flags, "auto")["devices"][0]["bytes"] <= 64 * GIB
    plain, drafting = (
        cli.json(*flags, draft, "--set", "model.prefix_cache=off")["devices"][0]["bytes"]
        for draft in ("off", "auto")
    )
    assert 0 < drafting - plain < 2.5 * GIB


def test_a_hybrid_takes_long_lookups_and_its_reply_stays(cli, rhymer):
    """The penalty holds the reply to a loop."""
    flags = ("--raw", "-p", trained.PROMPT, "-n", 256, "--logprobs", 2, "--frequency-penalty", -2)
    plain = cli.greedy(rhymer, *flags, "--draft", "off")
    drafted = cli.greedy(rhymer, *flags, "--draft-source", "ngram")
    assert (drafted["tokens"], drafted["logprobs"]) == (plain["tokens"], plain["logprobs"])
    assert max(len(each["tokens"]) for each in drafted["drafts"]) > 8
