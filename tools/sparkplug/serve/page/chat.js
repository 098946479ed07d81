// The conversation: sends it, and shows the reply as it streams.
import { byId, call, element } from "./common.js";
import { markdown } from "./markdown.js";
import { attach, hasPictures, takePictures } from "./pictures.js";

const log = byId("messages");
let messages = [];
let running = null; // the AbortController of the reply that is on its way

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection was lost before the reply ended.");
}

function request() {
  const [system, temperature, effort] = ["system", "temperature", "effort"].map((id) => byId(id).value);
  return JSON.stringify({
    model: byId("models").value || null,
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    temperature: temperature ? Number(temperature) : null,
    reasoning_effort: effort || null,
    reasoning_format: "deepseek",
    stream: true,
    stream_options: { include_usage: true },
  });
}

function summaryOf({ usage, timings }) {
  const parts = [
    `${usage.completion_tokens} tokens`,
    `${timings.predicted_per_second.toFixed(1)} tokens/s`,
    `${timings.cache_n} of ${usage.prompt_tokens} prompt tokens cached`,
  ];
  if (timings.draft_n > 0) parts.push(`${timings.draft_n_accepted} of ${timings.draft_n} drafts accepted`);
  return parts.join(" · ");
}

// It follows the reply only while the reader is at the end.
function following(change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

// Shows a message that grows. It is drawn at most once a frame.
function replyView(reply) {
  const thought = element("div");
  const folded = element("details", [element("summary", ["Reasoning"]), thought], {
    className: "reasoning",
    hidden: true,
  });
  const content = element("div", ["…"], { className: "content" });
  const article = element("article", [folded, content], { className: "assistant" });
  let frame = 0;
  const draw = () => following(() => {
    cancelAnimationFrame(frame);
    frame = 0;
    folded.hidden = !reply.reasoning_content;
    thought.textContent = reply.reasoning_content;
    content.replaceChildren(markdown(reply.content));
  });
  const note = (text, className = "note") =>
    following(() => article.append(element("p", [text], { className })));
  log.append(article);
  log.scrollTop = log.scrollHeight;
  return { draw, note, update: () => (frame ||= requestAnimationFrame(draw)) };
}

async function receive(reply, view, signal) {
  const response = await call("v1/chat/completions", { method: "POST", body: request(), signal });
  for await (const chunk of chunksOf(response)) {
    const choice = chunk.choices[0];
    reply.content += choice?.delta.content ?? "";
    reply.reasoning_content += choice?.delta.reasoning_content ?? "";
    view.update();
    if (choice?.finish_reason === "length") view.note("The reply reached its limit of tokens.");
    if (chunk.usage) view.note(summaryOf(chunk));
  }
}

async function send(text, pictures) {
  const conversation = messages;
  const reply = { role: "assistant", content: "", reasoning_content: "" };
  const parts = pictures.map((url) => ({ type: "image_url", image_url: { url } }));
  conversation.push({ role: "user", content: parts.length ? [...parts, { type: "text", text }] : text });
  const shown = pictures.map((src) => element("img", [], { src, alt: "Your picture" }));
  log.append(element("article", [...shown, text], { className: "user" }));
  const view = replyView(reply);
  running = new AbortController();
  byId("send").textContent = "Stop";
  let failed = false;
  try {
    await receive(reply, view, running.signal);
  } catch (error) {
    failed = true;
    if (running.signal.aborted) view.note("Stopped.");
    else view.note(error.message, "fault");
  }
  view.draw();
  if (!failed || reply.content || reply.reasoning_content) {
    conversation.push(reply);
  } else {
    // It got no answer, so it goes back to be sent again.
    conversation.pop();
    if (conversation === messages) {
      byId("prompt").value ||= text;
      pictures.forEach(attach);
    }
  }
  running = null;
  byId("send").textContent = "Send";
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = byId("prompt").value;
  if (running) {
    running.abort();
  } else if (text.trim() || hasPictures()) {
    byId("prompt").value = "";
    send(text, takePictures());
  }
});

byId("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    if (!running) byId("composer").requestSubmit();
  }
});

byId("clear").addEventListener("click", () => {
  running?.abort();
  messages = [];
  takePictures();
  log.replaceChildren();
  byId("prompt").focus();
});
