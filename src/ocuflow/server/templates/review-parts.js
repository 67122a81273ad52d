// What the review app's scripts share. Users' text is only ever appended as text, and never parsed.

export const RETRY_AFTER = 1500; // milliseconds
const PATIENCE = 30000;
const SYMBOLS = { refer: "▲", review: "◆", retake: "↻", clear: "✓" };

export const byId = (id) => document.getElementById(id);
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function badge(decision) {
  const symbol = element("span", { ariaHidden: true }, `${SYMBOLS[decision]} `);
  return element("span", { className: `badge ${decision}` }, symbol, capitalized(decision));
}

export function showProblem(text) {
  byId("problem").hidden = !text;
  byId("problem").firstElementChild.textContent = text;
}

// Returns the server's answer. While the server is away this says so and keeps asking, so every request may be repeated.
export async function ask(path, body) {
  const sending = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  for (;;) {
    const answer = await attempt(`/review/${path}`, sending);
    if (answer?.status === 401) location.assign("/sign-in");
    if (answer && answer.status < 500 && answer.status !== 429) {
      byId("connection").textContent = "";
      if (answer.status === 200) return answer.content;
      throw new Error(refusal(answer));
    }
    if (answer?.status === 500) throw new Error("the server has failed; its log says why");
    byId("connection").textContent = "No answer from the server. Your grades are kept here, and are sent when it is back.";
    await pause(RETRY_AFTER);
  }
}

async function attempt(url, options) {
  try {
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE) });
    return { status: response.status, content: await response.json().catch((error) => ignoreUnless(response.ok, error)) };
  } catch {
    return null;
  }
}

function ignoreUnless(matters, error) {
  if (matters) throw error;
}

function refusal({ status, content }) {
  return typeof content?.detail === "string" ? content.detail : `the server refused a request, with status ${status}`;
}
