// Keeps #fr-live up to date while it has `data-live`, and the user's place across an action.
// Every page also works without this file.
"use strict";
{
  const EVERY_MS = 2000;
  const GIVE_UP_MS = 15000;
  const PLACE = "fractor-place";
  const TOKEN = "#fr-act [name=csrfmiddlewaretoken]";
  const region = document.getElementById("fr-live");
  const pulse = document.getElementById("fr-pulse");
  const signIn = document.getElementById("fr-sign-in");

  // Changes the page in place, so that focus, selection and scroll positions survive.
  function patch(old, fresh) {
    if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
      old.replaceWith(fresh);
    } else if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    } else if (!old.isEqualNode(fresh)) {
      for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
        if (["open", "data-lit", "style"].includes(name)) continue; // The user's doing, or ours.
        const value = fresh.getAttribute(name);
        if (value === null) old.removeAttribute(name);
        else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
      }
      patchChildren(old, fresh);
    }
  }

  // Children are matched by id, or else in order. So a row keeps its nodes when others come or go.
  function patchChildren(old, fresh) {
    const wanted = [...fresh.childNodes];
    const ids = new Set(wanted.map((child) => child.id));
    for (const child of [...old.childNodes]) if (child.id && !ids.has(child.id)) child.remove();
    let at = old.firstChild;
    for (const child of wanted) {
      const twin = child.id ? [...old.children].find((each) => each.id === child.id) : !at?.id && at;
      while (twin && at !== twin && !at.id) at = drop(at);
      if (twin !== at || !twin) old.insertBefore(twin || child, at);
      else at = at.nextSibling;
      if (twin) patch(twin, child);
    }
    while (at) at = drop(at);
  }

  function drop(node) {
    const next = node.nextSibling;
    node.remove();
    return next;
  }

  const nameOf = (control) =>
    control.getAttribute("aria-label") ?? control.getAttribute("href") ?? control.textContent;

  // A control may be replaced, or turn into another, so the focus follows its name.
  function keepingFocus(change) {
    const focused = region.contains(document.activeElement) && document.activeElement;
    const wanted = focused && focused.matches("a, button") && nameOf(focused);
    change();
    if (!wanted || (document.activeElement === focused && nameOf(focused) === wanted)) return;
    focused.blur();
    [...region.querySelectorAll(focused.nodeName)]
      .find((control) => nameOf(control) === wanted)
      ?.focus({ preventScroll: true });
  }

  // Holds the row or the button under the pointer still, when something above it comes or goes.
  function keepingPlace(change) {
    const held = [...region.querySelectorAll("tr:hover, button:hover, a:hover")].at(-1);
    const top = held?.getBoundingClientRect().top;
    change();
    region.style.paddingTop = region.style.paddingBottom = "";
    if (!held?.isConnected) return;
    const moved = () => held.getBoundingClientRect().top - top;
    scrollBy(0, moved());
    // At either end of the page there is no room to scroll, so some is made.
    if (moved() < -1) region.style.paddingTop = `${-moved()}px`;
    if (moved() > 1) region.style.paddingBottom = `${moved() + innerHeight}px`;
    scrollBy(0, moved());
  }

  // A log that is scrolled to its end stays there as it grows.
  function keepingTails(change) {
    const atEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 4;
    const tails = [...region.querySelectorAll("[data-tail]")].filter(atEnd);
    change();
    for (const log of tails) log.scrollTop = log.scrollHeight;
  }

  function show(state) {
    pulse.dataset.state = state;
    pulse.textContent = pulse.dataset[state];
    pulse.setAttribute("aria-pressed", state !== "off");
    pulse.hidden = !region.hasAttribute("data-live") || !signIn.hidden;
  }

  // Returns the state to show.
  async function refresh() {
    const response = await fetch(location.href, {
      headers: { "X-Fractor-Refresh": "1" },
      redirect: "manual",
      signal: AbortSignal.timeout(GIVE_UP_MS),
    });
    // Only the way to the sign-in page redirects.
    signIn.hidden = response.type !== "opaqueredirect";
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById(region.id);
    if (!fresh) return "lost";
    // Signing in again, in any tab, ends the token that this page came with.
    document.querySelector(TOKEN).value = page.querySelector(TOKEN).value;
    if (!isSending()) keepingPlace(() => keepingFocus(() => keepingTails(() => patch(region, fresh))));
    return "on";
  }

  async function follow() {
    const isOn = () => pulse.dataset.state !== "off";
    pulse.addEventListener("click", () => show(isOn() ? "off" : "on"));
    show("on");
    for (const log of region.querySelectorAll("[data-tail]")) log.scrollTop = log.scrollHeight;
    let took = 0;
    while (region.hasAttribute("data-live")) {
      // A server that is struggling is asked less often.
      await new Promise((resolve) => setTimeout(resolve, Math.max(EVERY_MS, 4 * took)));
      if (document.hidden || !isOn()) continue;
      const began = performance.now();
      const state = await refresh().catch(() => "lost");
      took = performance.now() - began;
      if (isOn()) show(state);
    }
  }

  // The page is left as it is while a form is on its way, so that a second click sends the same.
  let sentAt = -Infinity;
  const isSending = () => performance.now() - sentAt < GIVE_UP_MS;
  const address = location.pathname + location.search;

  // An action loads the page anew, perhaps by way of a question. The user then finds their place.
  document.addEventListener("submit", ({ target, submitter }) => {
    sentAt = performance.now();
    if (!submitter || target.matches(".fr-confirm")) return;
    const row = submitter.closest("tr[id]");
    const place = { address, scrollY, name: nameOf(submitter), row: row?.id };
    if (row) place.index = [...row.querySelectorAll("button")].indexOf(submitter);
    if (target.method === "post") sessionStorage.setItem(PLACE, JSON.stringify(place));
  });

  function returnToPlace() {
    const place = JSON.parse(sessionStorage.getItem(PLACE));
    if (document.querySelector(".fr-confirm")) return;
    sessionStorage.removeItem(PLACE);
    const answer = document.querySelector(".messagelist");
    answer?.setAttribute("role", "status");
    let control = document.querySelector(".fr-form [aria-invalid]");
    if (!control && place?.address === address) {
      const row = document.getElementById(place.row);
      const buttons = [...(row ?? document).querySelectorAll("button:enabled")];
      control = buttons.find((each) => nameOf(each) === place.name) ?? buttons[place.index];
      control ??= row?.querySelector("a");
      if (place.scrollY) {
        answer?.setAttribute("data-pinned", "");
        scrollTo(0, place.scrollY + (answer?.offsetHeight ?? 0));
      }
    }
    if (!control && answer) (control = answer).tabIndex = -1;
    control?.focus();
  }

  returnToPlace();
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
