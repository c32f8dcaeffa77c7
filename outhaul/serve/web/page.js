"use strict";
const EVERY_MS = 2000, PATIENCE_MS = 10000;

// Only what differs is touched, so that a selection, the focus and open details all last.
function bringUpToDate(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || shown.nodeType !== Node.ELEMENT_NODE) return shown.replaceWith(fresh);
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) shown.setAttribute(name, fresh.getAttribute(name));
    else shown.removeAttribute(name);
  }
  const children = [...fresh.childNodes], ids = new Set(children.map((child) => child.id));
  for (const child of [...shown.children]) if (child.id && !ids.has(child.id)) child.remove();
  children.forEach((child, place) => {
    const there = shown.childNodes[place];
    if (there && there.id === child.id) bringUpToDate(there, child);
    else shown.insertBefore(child, there ?? null);
  });
  while (shown.childNodes[children.length]) shown.lastChild.remove();
}

async function refresh() {
  if (!document.hidden) {
    try {
      const answer = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      bringUpToDate(document.getElementById("runs"), fresh.getElementById("runs").cloneNode(true));
      document.title = fresh.title;
    } catch {
      document.getElementById("offline").hidden = false;
    }
  }
  setTimeout(refresh, EVERY_MS);
}
setTimeout(refresh, EVERY_MS);
