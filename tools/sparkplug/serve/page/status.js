// The live view beside the chat, from /status once a second.
import { byId, call, element } from "./common.js";

const SECONDS_SHOWN = 60;
const SPLITS = { none: "One device", layer: "Split by layers", tensor: "Split by tensors" };
const speeds = Array(SECONDS_SHOWN).fill(0);
let last = null;

const percent = (part, whole) => (whole > 0 ? `${Math.round((100 * part) / whole)}%` : "–");
const size = (bytes) =>
  bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GiB` : `${(bytes / 2 ** 20).toFixed(bytes < 2 ** 24 ? 1 : 0)} MiB`;
const rows = (figures) =>
  Object.entries(figures).flatMap(([name, value]) => [element("dt", [name]), element("dd", [value])]);

function showSpeed(generated) {
  const now = { generated, seconds: performance.now() / 1000 };
  const speed = last ? Math.max(0, generated - last.generated) / (now.seconds - last.seconds) : 0;
  last = now;
  speeds.shift();
  speeds.push(speed);
  const top = Math.max(1, ...speeds);
  byId("speed").textContent = speed.toFixed(0);
  byId("history").setAttribute("points", speeds.map((each, i) => `${i},${20 - (20 * each) / top}`).join(" "));
}

function deviceView(device, split) {
  const part = split === "tensor" ? { Share: percent(device.share, 1) } : { Layers: device.layers };
  return element("section", [
    element("h3", [device.name]),
    element("p", [device.description]),
    element("progress", [], { max: device.available_bytes, value: device.bytes, ariaLabel: "Memory" }),
    element("dl", rows({
      Memory: `${size(device.bytes)} of ${size(device.available_bytes)}`,
      Weights: size(device.weight_bytes),
      "KV cache": size(device.kv_bytes),
      "State and scratch": size(device.state_bytes + device.scratch_bytes),
      ...part,
    })),
  ]);
}

function showModels(names) {
  const menu = byId("models");
  if (names.join() !== [...menu.options].map((each) => each.value).join()) {
    menu.replaceChildren(...names.map((name) => element("option", [name], { value: name })));
  }
  menu.hidden = names.length < 2;
}

function show(status) {
  showModels(status.chat_models);
  byId("attach").hidden = !status.takes_pictures;
  byId("model").textContent = status.model;
  byId("state").textContent = status.problem ?? "Ready";
  byId("state").className = status.problem ? "fault" : "";
  showSpeed(status.generated_tokens);
  byId("figures").replaceChildren(...rows({
    Streams: `${status.streams_running} of ${status.slots}, ${status.streams_waiting} waiting`,
    Context: `${status.context.toLocaleString("en")} tokens`,
    "KV cache in use": percent(status.kv_cache_usage, 1),
    "Prefix cache hits": percent(status.cached_tokens, status.prompt_tokens),
    "Drafts accepted": status.draft_source
      ? `${percent(status.accepted_tokens, status.drafted_tokens)} (${status.draft_source})`
      : "off",
  }));
  byId("split").textContent = SPLITS[status.split] ?? "";
  byId("devices").replaceChildren(...(status.devices ?? []).map((each) => deviceView(each, status.split)));
}

async function poll() {
  try {
    const path = `status/${encodeURIComponent(byId("models").value)}`;
    if (!document.hidden && byId("sign-in").hidden) show(await (await call(path)).json());
  } catch (error) {
    if (error.status === 404) showModels([]); // the server has started again with other models
    byId("state").textContent = error instanceof TypeError ? "The server does not answer." : error.message;
    byId("state").className = "fault";
  }
  setTimeout(poll, 1000);
}

byId("models").addEventListener("change", () => (last = null));
poll();
