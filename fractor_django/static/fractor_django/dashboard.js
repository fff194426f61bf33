// Keeps #fr-live up to date while it has `data-live`. Every page also works without this file.
"use strict";
{
  const EVERY_MS = 2000;
  const GIVE_UP_MS = 15000;
  const region = document.getElementById("fr-live");
  const pulse = document.getElementById("fr-pulse");

  // Changes the page in place, so that focus, selection and scroll positions survive.
  function patch(old, fresh) {
    if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
      old.replaceWith(fresh);
    } else if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    } else if (!old.isEqualNode(fresh)) {
      for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
        if (name === "open" || name === "data-lit") continue; // These are the user's doing.
        const value = fresh.getAttribute(name);
        if (value === null) old.removeAttribute(name);
        else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
      }
      const before = [...old.childNodes];
      const after = [...fresh.childNodes];
      after.forEach((child, at) => (before[at] ? patch(before[at], child) : old.append(child)));
      before.slice(after.length).forEach((child) => child.remove());
    }
  }

  // Nodes are matched by position. So when something appears above it, the focused control may be
  // replaced, or even turn into another queue's.
  function patchKeepingFocus(fresh) {
    const identity = (node) =>
      [node.nodeName, node.getAttribute("aria-label") ?? node.getAttribute("href") ?? node.textContent].join();
    const focused = region.contains(document.activeElement) && document.activeElement;
    const wanted = focused && identity(focused);
    patch(region, fresh);
    if (!focused || (focused.isConnected && identity(focused) === wanted)) return;
    focused.blur();
    [...region.querySelectorAll(focused.nodeName)]
      .find((node) => identity(node) === wanted)
      ?.focus({ preventScroll: true });
  }

  function show(state) {
    pulse.dataset.state = state;
    pulse.textContent = pulse.dataset[state];
    pulse.setAttribute("aria-pressed", state !== "off");
    pulse.hidden = !region.hasAttribute("data-live");
  }

  async function refresh() {
    const response = await fetch(location.href, {
      headers: { "X-Fractor-Refresh": "1" },
      signal: AbortSignal.timeout(GIVE_UP_MS),
    });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById(region.id);
    if (fresh) patchKeepingFocus(fresh);
    return Boolean(fresh);
  }

  async function follow() {
    const isOn = () => pulse.dataset.state !== "off";
    pulse.addEventListener("click", () => show(isOn() ? "off" : "on"));
    show("on");
    let took = 0;
    while (region.hasAttribute("data-live")) {
      // A server that is struggling is asked less often.
      await new Promise((resolve) => setTimeout(resolve, Math.max(EVERY_MS, 4 * took)));
      if (document.hidden || !isOn()) continue;
      const began = performance.now();
      const reached = await refresh().catch(() => false);
      took = performance.now() - began;
      if (isOn()) show(reached ? "on" : "lost");
    }
  }

  if (region?.hasAttribute("data-live")) follow();

  function lightEdges(event) {
    const job = event.target.closest("[data-job]")?.dataset.job;
    for (const edge of document.querySelectorAll("[data-jobs]")) {
      edge.toggleAttribute("data-lit", edge.dataset.jobs.split(" ").includes(job));
    }
  }

  document.addEventListener("pointerover", lightEdges);
  document.addEventListener("focusin", lightEdges);

  const wholePage = document.getElementById("fr-select-page");
  if (wholePage) {
    const boxes = [...document.querySelectorAll("input[name=id]")];
    const count = (event) => {
      if (event?.target === wholePage) boxes.forEach((box) => (box.checked = wholePage.checked));
      const ticked = boxes.filter((box) => box.checked).length;
      wholePage.checked = ticked === boxes.length;
      wholePage.indeterminate = ticked > 0 && !wholePage.checked;
      for (const button of document.querySelectorAll("[data-needs-selection]")) {
        button.disabled = ticked === 0;
      }
    };
    document.addEventListener("change", count);
    window.addEventListener("pageshow", count);
  }
}
