// Keeps the element #live current, by fetching its page again and applying the differences.
"use strict";

const PAUSE_MS = 2000;
const TIMEOUT_MS = 20000;

// Makes `shown` equal to `fresh` in place, which keeps the focus, a selection and a tooltip.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE || shown.nodeName !== fresh.nodeName) {
    shown.replaceWith(fresh);
    return;
  }
  for (const { name } of [...shown.attributes]) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const before = [...shown.childNodes];
  const after = [...fresh.childNodes];
  after.forEach((node, i) => (before[i] ? patch(before[i], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

async function refresh(live) {
  const path = live.dataset.source ?? location.pathname + location.search;
  const reply = await fetch(location.origin + path, {
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) throw new Error(`Flower answered ${reply.status}`);
  if (!live.dataset.source && page.title !== document.title) {
    location.reload(); // a problem has come or gone, and the whole page differs
    return;
  }
  patch(live, fresh);
}

async function keepCurrent(live) {
  const offline = document.getElementById("offline");
  const started = performance.now();
  if (!document.hidden) {
    const failed = await refresh(live).then(() => false, () => true);
    live.classList.toggle("ms-stale", failed);
    if (offline) offline.hidden = !failed;
  }
  // A slow search is repeated less often.
  const pause = Math.min(Math.max(PAUSE_MS, 5 * (performance.now() - started)), TIMEOUT_MS);
  setTimeout(keepCurrent, pause, live);
}

const live = document.getElementById("live");
if (live) setTimeout(keepCurrent, live.dataset.source ? 0 : PAUSE_MS, live);
