// Every page works without this file. It keeps parts of them fresh, and counts ticks.
"use strict";

// mend makes node like model, and keeps what it can, so that focus and a selection survive.
function mend(node, model) {
  if (node.nodeName !== model.nodeName) {
    node.replaceWith(model);
  } else if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== model.data) node.data = model.data;
  } else {
    for (const name of node.getAttributeNames()) {
      if (!model.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of model.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    const old = [...node.childNodes], fresh = [...model.childNodes];
    fresh.forEach((child, i) => (i < old.length ? mend(old[i], child) : node.append(child)));
    old.slice(fresh.length).forEach((child) => child.remove());
  }
}

function showLost(since) {
  const banner = document.getElementById("lost");
  banner.hidden = !since;
  document.body.classList.toggle("stale", !!since);
  if (since) banner.querySelector("span").textContent = since.toISOString().slice(0, 19).replace("T", " ") + " UTC";
}

// pause waits, and then until the page is in sight, so that a forgotten tab costs nothing.
async function pause(ms) {
  await new Promise((wake) => setTimeout(wake, ms));
  while (document.hidden) {
    await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
  }
}

// follow fetches part again and again, from its data-live or else from this page.
// Once the answer has no such part, the page has become another, and is loaded anew.
async function follow(part) {
  for (let updated = new Date(); ; ) {
    await pause(Number(part.dataset.every ?? 1000));
    let model;
    try {
      const response = await fetch(part.dataset.live || location.href, { signal: AbortSignal.timeout(5000) });
      if (response.status >= 500) throw new Error(response.statusText); // a proxy, for a console that has gone
      model = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(part.id);
    } catch {
      showLost(updated);
      continue;
    }
    const scanEnded = "scanning" in part.dataset && model && "replaced" in model.dataset;
    if (!model || (scanEnded && !document.querySelector("[name=letter]:checked"))) return location.reload();
    mend(part, model);
    showLost(null);
    updated = new Date();
  }
}

function countTicks(form) {
  const boxes = [...form.querySelectorAll("[name=letter]")], all = document.getElementById("tick-all");
  const show = () => {
    const n = boxes.filter((box) => box.checked).length;
    all.checked = n === boxes.length;
    all.indeterminate = n > 0 && n < boxes.length;
    for (const button of form.querySelectorAll("[data-ticked]")) {
      button.disabled = n === 0;
      button.textContent = `${button.dataset.ticked} ${n || ""} ticked…`;
    }
  };
  all.addEventListener("change", () => boxes.forEach((box) => (box.checked = all.checked)));
  form.addEventListener("change", show);
  addEventListener("pageshow", show);
  show();
}

// The second half of a double click would only be told that the first is under way.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

document.querySelectorAll("[data-live]").forEach(follow);
if (document.getElementById("tick-all")) countTicks(document.getElementById("letters"));
