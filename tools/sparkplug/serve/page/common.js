// What the chat and the status view share: making elements, and calling the server.

export const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes, so no text is ever read as HTML.
export function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  byId("key").value = "";
  byId("sign-in").hidden = true;
});

// Gives the response, or throws the server's own message.
export async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json" };
  if (key) {
    // A header's value is bytes.
    headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  }
  const response = await fetch(path, { headers, ...options });
  if (response.status === 401 && key === sessionStorage.getItem("key")) {
    byId("sign-in").hidden = false;
    throw new Error(key ? "That API key is wrong." : "Enter an API key.");
  }
  if (!response.ok) {
    const body = await response.json().catch(() => null);
    const message = body?.error?.message ?? `The server answered ${response.status}.`;
    throw Object.assign(new Error(message), { status: response.status });
  }
  return response;
}
