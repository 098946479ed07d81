"""/v1/embeddings through OpenAI's client, and /v1/rerank."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from models import poolers
from models.poolers import LONG, QUERY, TEXTS, recorded
from server_client import CHAT, TEXT, wait_for

EMBED, RERANK = "/v1/embeddings", "/v1/rerank"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return poolers.unpack(tmp_path_factory.mktemp("poolers"))


@pytest.fixture(scope="module")
def embedder(serve_module, models):
    return serve_module(models / "bert-cls")


def vectors(server, **body):
    status, reply = server.call(EMBED, body)
    assert status == 200, reply
    return [each["embedding"] for each in reply["data"]]


def test_openais_client_gets_the_models_vectors(embedder):
    client = openai.OpenAI(base_url=f"{embedder.url}/v1", api_key="none", max_retries=0)
    packed = client.embeddings.create(model="any", input=TEXTS)  # in base64
    found = np.array([each.embedding for each in packed.data], dtype=np.float32)
    assert found == pytest.approx(recorded("bert-cls")[:-1], abs=0.001)
    reply = embedder.call(EMBED, {"input": TEXTS, "encoding_format": "float"})[1]
    plain = openai.types.CreateEmbeddingResponse.model_validate(reply, strict=True)
    assert np.array_equal(np.array([each.embedding for each in plain.data], np.float32), found)
    (short,) = client.embeddings.create(model="any", input="x", dimensions=5).data
    assert short.embedding == pytest.approx(found[3, :5] / np.linalg.norm(found[3, :5]), abs=1e-6)
    assert client.embeddings.create(model="any", input=["x", "a b"]).usage.total_tokens == 3 + 4


def test_requests_share_the_model_and_get_their_own_vectors(embedder):
    texts = [f"{n} {TEXTS[n % len(TEXTS)]}" for n in range(100)]
    alone = [vectors(embedder, input=text)[0] for text in texts[:12]]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda n: vectors(embedder, input=texts[n:]), range(4)))
    assert all(reply[: 12 - n] == alone[n:] for n, reply in enumerate(replies))


def test_a_client_that_leaves_frees_the_model(embedder):
    embedder.send(EMBED, {"input": [TEXTS[4]] * 2048}).close()
    wait_for(lambda: embedder.metrics()["hang_ups_total"] == 1, "the hang-up")
    assert vectors(embedder, input="x") and embedder.metrics()["streams_waiting"] == 0


def test_a_long_text_is_cut_only_on_request(embedder):
    status, reply = embedder.call(EMBED, {"input": ["x", LONG]})
    error = reply["error"]
    assert (status, error["code"], error["param"]) == (400, "context_length_exceeded", "input")
    assert error["message"].startswith("input[1]: ")
    for asked in ({"truncate": True}, {"truncate_prompt_tokens": -1}):
        (found,) = vectors(embedder, input=LONG * 500, **asked)
        assert found == pytest.approx(recorded("bert-cls")[-1], abs=0.001)


def test_the_first_wrong_text_is_named_however_many_threads_tokenize(embedder):
    texts = [TEXTS[4]] * 100 + [None] + [TEXTS[4]] * 100 + [LONG]
    assert embedder.call(EMBED, {"input": texts})[1]["error"]["message"].startswith("input[100]: ")


def test_token_ids_must_be_the_models_own(embedder):
    ids = embedder.call("/tokenize", {"content": "a b"})[1]["tokens"]
    assert vectors(embedder, input=[2, *ids, 3]) == vectors(embedder, input="a b")
    assert "LangChain" in embedder.call(EMBED, {"input": [ids]})[1]["error"]["message"]


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (EMBED, {}, "input must have from 1 to 2048"),
        (EMBED, {"input": ["a"] * 2049}, "input must have from 1 to 2048"),
        (EMBED, {"input": ["a", None]}, "input[1]: it must be a string"),
        (EMBED, {"input": [2, 999, 3]}, "the token 999"),
        (EMBED, {"input": "a", "dimensions": 65}, "gives 64 dimensions"),
        (EMBED, {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        (RERANK, {"query": "a", "documents": ["b"]}, "cannot rerank"),
        (TEXT, {"prompt": "a"}, "cannot generate"),
        (CHAT, {"messages": [{"role": "user", "content": "a"}]}, "cannot generate"),
    ],
)
def test_a_bad_request_gets_400(embedder, path, body, words):
    status, reply = embedder.call(path, body)
    assert status == 400 and words in reply["error"]["message"]


@pytest.mark.parametrize("name", poolers.RERANKERS)
def test_documents_come_best_first(serve, models, name):
    server = serve(models / name, "--reranking")
    expected = recorded(name)[: len(TEXTS)]
    request = {"query": QUERY, "documents": [{"text": TEXTS[0]}, *TEXTS[1:]], "truncate": True}
    results = server.call(RERANK, request)[1]["results"]
    scores = [each["relevance_score"] for each in results]
    assert scores == sorted(scores, reverse=True) and len(scores) == len(TEXTS)
    assert scores == pytest.approx(expected[[each["index"] for each in results]], abs=0.0005)
    best = server.call("/rerank", request | {"top_n": 2, "return_documents": True})[1]["results"]
    assert best == [each | {"document": {"text": TEXTS[each["index"]]}} for each in results[:2]]
    status, reply = server.call(RERANK, request | {"instruction": "Find ferries"})
    assert reply.get("results") != results and status == (200 if "qwen" in name else 400)
    assert server.call(RERANK, {"documents": ["a"]})[1]["error"]["param"] == "query"
