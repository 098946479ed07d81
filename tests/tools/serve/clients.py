"""Frameworks and coding agents, as their makers ship them. They are too heavy for every run, so
this file is run by name, and a test whose package is missing is skipped. See docs/clients.md.

Each chats with the real SmolLM2. That model cannot use tools, so a scripted one makes the calls.
"""

import base64
import io
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import agent_rig
import pydantic
import pytest
import scripted_model
from models.poolers import REAL_EMBEDDER, REAL_RERANKER
from PIL import Image, ImageDraw
from server_client import Server, wait_for
from support import tiny

QUESTION, ANSWER = "What is the capital of Norway?", "Oslo"
SUN = agent_rig.ANSWERS["#sun"]
CALLS = {
    "#weather": ("weather", {"city": "Tromsø"}),
    "#bash": ("Bash", {"command": "cat forecast.txt", "description": "Read the day's forecast"}),
    "#exec": ("exec_command", {"cmd": "cat forecast.txt", "login": False}),
    "#code": ("exec", {"input": "text(await tools.exec_command({cmd:'cat forecast.txt'}))"}),
}
os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@pytest.fixture(scope="module")
def real(serve_module, real_model):
    return serve_module(real_model, "--temp", 0, "-n", 24)


@pytest.fixture(scope="module")
def actor(serve_module, tmp_path_factory):
    scripts = {
        cue: f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"
        + "\n" * index
        for index, (cue, (name, arguments)) in enumerate(CALLS.items())
    }
    template = agent_rig.TEMPLATE.replace("enable_thinking", "false")
    model = scripted_model.build(scripts, agent_rig.ANSWERS, [], template)
    model.weights["lm_head.weight"][:, 0] *= 1e-3  # so that a cue counts in a long prompt
    path = tiny.write_checkpoint(model, tmp_path_factory.mktemp("actor") / "actor", dtype="F32")
    return serve_module(path, "--temp", 0, "-c", 131072)


@pytest.fixture(autouse=True)
def point_at(monkeypatch):
    def point_at(server):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)

    for maker in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{maker}_API_KEY", "none")
    return point_at


def weather(city: str) -> str:
    """Looks up the weather."""
    return "#sun" if city == "Tromsø" else "Unknown."


def test_the_makers_own_clients(real, point_at):
    point_at(real)
    strict, messages = (
        {"_strict_response_validation": True},
        [{"role": "user", "content": QUESTION}],
    )
    client = pytest.importorskip("openai").OpenAI(**strict)
    chatted = client.chat.completions.create(model="any", messages=messages).choices[0].message
    assert ANSWER in chatted.content
    assert client.responses.create(model="any", input=QUESTION).output_text == chatted.content
    client = pytest.importorskip("anthropic").Anthropic(**strict)
    with client.messages.stream(model="any", messages=messages, max_tokens=24) as stream:
        assert stream.get_final_text() == chatted.content
    messages.append({"role": "assistant", "content": "The capital of Norway is"})
    continued = client.messages.create(model="any", messages=messages, max_tokens=24).content[0]
    assert messages[-1]["content"] + continued.text == chatted.content


@pytest.mark.parametrize("responses", [False, True])
def test_langchain(real, actor, responses):
    def model(server):
        chat = pytest.importorskip("langchain_openai").ChatOpenAI
        return chat(model="any", base_url=f"{server.url}/v1", use_responses_api=responses)

    assert ANSWER in "".join(chunk.text for chunk in model(real).stream(QUESTION))
    caller = model(actor).bind_tools([weather])
    (call,) = (first := caller.invoke("#weather")).tool_calls
    result = {"role": "tool", "tool_call_id": call["id"], "content": weather(**call["args"])}
    assert caller.invoke(["#weather", first, result]).text == SUN


HANDBOOK = [
    "The harbour office opens at eight, and sells tickets.",
    "A boat whose flag is marked in red sails to Bergen.",
    "Dogs must be kept on a lead on the quay.",
    "A boat whose flag is marked in blue sails to Lisbon.",
    "A boat whose flag is marked in green sails to Dublin.",
    "The café serves soup and bread until four.",
]


@pytest.fixture(scope="module")
def three(program, download, tmp_path_factory):
    settings = tmp_path_factory.mktemp("rag") / "rag.ini"
    settings.write_text(f"""
        [model.chat]
        path = {download("HuggingFaceTB/SmolVLM-256M-Instruct")}
        [model.embed]
        path = {download(REAL_EMBEDDER)}
        [model.rerank]
        path = {download(REAL_RERANKER)}
    """)
    with closing(Server(program, ["--config", settings])) as server:
        wait_for(server.is_healthy, "all three models")
        yield server


@pytest.mark.parametrize(
    "draw, colour, port", [("ellipse", "red", "Bergen"), ("rectangle", "blue", "Lisbon")]
)
def test_langchains_rag_answers_a_question_about_a_picture(three, draw, colour, port):
    """Only the picture tells which passage is wanted, and only that passage names the port."""
    of_openai = pytest.importorskip("langchain_openai")
    of_cohere = pytest.importorskip("langchain_cohere")
    from langchain_core.vectorstores import InMemoryVectorStore

    url = f"{three.url}/v1"
    chat = of_openai.ChatOpenAI(
        model="chat", base_url=url, temperature=0, max_tokens=24, timeout=3600
    )
    embedder = of_openai.OpenAIEmbeddings(
        model="embed", base_url=url, check_embedding_ctx_length=False
    )
    reranker = of_cohere.CohereRerank(
        model="rerank", base_url=three.url, cohere_api_key="none", top_n=1
    )
    retriever = InMemoryVectorStore.from_texts(HANDBOOK, embedder).as_retriever(
        search_kwargs={"k": 3}
    )

    flag, file = Image.new("RGB", (512, 128), "white"), io.BytesIO()
    getattr(ImageDraw.Draw(flag), draw)((206, 14, 306, 114), fill=colour)
    flag.save(file, "png")
    picture = {
        "type": "image",
        "base64": base64.b64encode(file.getvalue()).decode(),
        "mime_type": "image/png",
    }

    def ask(text):
        return chat.invoke([{"role": "user", "content": [picture, {"type": "text", "text": text}]}])

    seen = ask("What colour is the shape?").text
    query = f"Where does a boat with this on its flag sail? {seen}"
    (best,) = reranker.compress_documents(retriever.invoke(query), query)
    reply = ask(f"{best.page_content} This is a boat's flag. Which city does the boat sail to?")
    print(seen, best.page_content, reply.text, reply.usage_metadata, sep="\n")
    assert colour in seen.lower() and port in best.page_content and port in reply.text
    assert reply.usage_metadata["input_token_details"]["cache_read"] >= 256  # the picture


@pytest.mark.parametrize("model", ["openai:any", "openai-chat:any", "anthropic:any"])
def test_pydantic_ai(real, actor, point_at, model):
    agent = pytest.importorskip("pydantic_ai").Agent
    point_at(real)
    assert ANSWER in agent(model).run_sync(QUESTION).output
    point_at(actor)
    assert agent(model, tools=[weather]).run_sync("#weather").output == SUN


def test_openai_agents(real, actor, point_at):
    agents = pytest.importorskip("agents")
    point_at(real)
    assert ANSWER in agents.Runner.run_sync(agents.Agent("Asked"), QUESTION).final_output
    point_at(actor)
    caller = agents.Agent("Caller", tools=[agents.function_tool(weather)])
    assert agents.Runner.run_sync(caller, "#weather").final_output == SUN


@pytest.mark.parametrize("maker, path", [("openai", "/v1"), ("anthropic", "")])
def test_litellm(real, actor, maker, path):
    def ask(server, *messages, **more):
        completion = pytest.importorskip("litellm").completion
        return completion(f"{maker}/any", list(messages), api_base=server.url + path, **more)

    chunks = ask(real, {"role": "user", "content": QUESTION}, stream=True)
    assert ANSWER in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    cue = {"role": "user", "content": "#weather"}
    tools = [{"type": "function", "function": agent_rig.FUNCTION}]
    first = ask(actor, cue, tools=tools).choices[0].message
    (call,) = first.tool_calls
    result = {"role": "tool", "tool_call_id": call.id}
    result["content"] = weather(**json.loads(call.function.arguments))
    assert ask(actor, cue, first, result, tools=tools).choices[0].message.content == SUN


class Capital(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)


def test_structured_output_in_each_client(real, point_at):
    point_at(real)
    names = ("openai", "anthropic", "langchain_openai", "pydantic_ai", "agents")
    openai, anthropic, langchain, pydantic_ai, agents = map(pytest.importorskip, names)
    chat = {"model": "any", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 40}
    client = openai.OpenAI()
    answers = [
        client.chat.completions.parse(**chat, response_format=Capital).choices[0].message.parsed,
        client.responses.parse(model="any", input=QUESTION, text_format=Capital).output_parsed,
        anthropic.Anthropic().messages.parse(**chat, output_format=Capital).parsed_output,
        langchain.ChatOpenAI(model="any").with_structured_output(Capital).invoke(QUESTION),
        pydantic_ai.Agent("openai:any", output_type=pydantic_ai.NativeOutput(Capital))
        .run_sync(QUESTION)
        .output,
        agents.Runner.run_sync(agents.Agent("Asked", output_type=Capital), QUESTION).final_output,
    ]
    assert all(ANSWER in answer.city for answer in answers), answers


def test_pydantic_ai_gets_its_output_from_a_forced_call(serve, real_model, point_at):
    point_at(serve(real_model, "--temp", 0, "-n", 80, "--chat-template", agent_rig.TEMPLATE))
    agent = pytest.importorskip("pydantic_ai").Agent("openai:any", output_type=Capital)
    assert isinstance(agent.run_sync(QUESTION).output, Capital)


def test_lm_eval_scores_a_local_task(real, real_model, tmp_path):
    pytest.importorskip("lm_eval")
    capitals = {"Norway": "Oslo", "France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}
    rows = [{"country": country, "label": index} for index, country in enumerate(capitals)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.json")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "The capital of {{country}} is",
        "doc_to_target": "label",
        "doc_to_choice": list(capitals.values()),
        "metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "capitals.yaml").write_text(json.dumps(task))
    arguments = f"model={real_model},base_url={real.url}/v1/completions"
    command = [sys.executable, "-m", "lm_eval", "--model", "local-completions"]
    command += ["--model_args", arguments, "--tasks", "capitals", "--include_path", tmp_path]
    command += ["--batch_size", "4"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    subprocess.run([*command, "-o", tmp_path / "out"], check=True, env=os.environ | offline)
    (results,) = (tmp_path / "out").rglob("results*.json")
    assert json.loads(results.read_text())["results"]["capitals"]["acc,none"] == 1


def run_agent(package, program, words, folder, **variables):
    """In a home of its own, with none of the caller's variables."""
    (folder / "forecast.txt").write_text("#sun\n")
    command = [Path(pytest.importorskip(package).__file__).parent / program, *words]
    variables |= {"HOME": str(folder), "PATH": "/usr/bin:/bin", "DO_NOT_TRACK": "1"}
    more = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 300}
    done = subprocess.run(command, cwd=folder, env=variables, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def claude_code(server, folder, *words):
    return run_agent(
        *("claude_agent_sdk", "_bundled/claude", ["-p", *words], folder),
        ANTHROPIC_BASE_URL=server.url,
        ANTHROPIC_AUTH_TOKEN="none",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    )


def codex(server, folder, *words):
    (folder / ".codex").mkdir()
    (folder / ".codex/config.toml").write_text(f"""
        model_provider = "sparkplug"
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        [model_providers.sparkplug]
        name = "Sparkplug"
        base_url = "{server.url}/v1"
    """)
    return run_agent(
        "codex_cli_bin", "bin/codex", ["exec", "--skip-git-repo-check", *words], folder
    )


def test_claude_code_gets_a_reply(real, tmp_path):
    words = [QUESTION, "--tools", "", "--system-prompt", "Answer.", "--output-format", "json"]
    result = json.loads(claude_code(real, tmp_path, *words))
    # So small a model repeats the notes that Claude Code adds, and does not get to the question.
    assert result["result"] and not result["is_error"]


def test_claude_code_runs_a_command_and_reuses_its_prompt(actor, tmp_path):
    result = json.loads(claude_code(actor, tmp_path, "#bash", "--output-format", "json"))
    assert result["result"] == SUN
    assert result["usage"]["cache_read_input_tokens"] > 0.9 * result["usage"]["input_tokens"]


@pytest.mark.parametrize("words", [["#code"], ["-m", "any", "#exec"]], ids=["default", "named"])
def test_codex_runs_a_command(actor, tmp_path, words):
    assert codex(actor, tmp_path, *words).strip() == SUN
