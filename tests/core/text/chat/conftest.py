import pytest
from chat_rig import Chat


@pytest.fixture
def chat_of(build, tmp_path):
    return lambda name, template=None: Chat(build, tmp_path, name, template)
