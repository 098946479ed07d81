import json

import pytest
from support.grammar_rig import Grammars
from support.tiny.vocabulary import tokenizer_json


@pytest.fixture(scope="session")
def grammars(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_json()))
    return Grammars(build, folder)
