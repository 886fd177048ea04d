// Refreshes the page by changing only the nodes that differ, which preserves the scroll position and the selection.
const REFRESH_MS = 5000;
const STALE_AFTER_MS = 1000 * document.body.dataset.staleAfter;
const END_LABELS = { resolved: "This finding has ended.", failed: "This finding has ended: the work failed." };
const $ = (selector, root = document) => root.querySelector(selector);
const setLength = (name, pixels) => document.documentElement.style.setProperty(name, `${pixels}px`);
const getDiagnosisTime = (page) => Date.now() - 1000 * page.body.dataset.age;

let title = document.title;
let dataTime = getDiagnosisTime(document);
let paused = false;
let failure = "";
// The timestamp of selected text that a refresh did not update.
let staleSelectionTime = null;
let refreshing = false;

function isSelected(node) {
  const selection = getSelection();
  // A triple click also selects the white space around a line.
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node) && node.textContent.trim() !== "";
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > $("#banner").offsetHeight && top < innerHeight;
}

const isInUse = (finding) => isSelected(finding) || finding.contains(document.activeElement);
const isBeingRead = (finding) => isSelected(finding) || (isOnScreen(finding) && $("details", finding).open);
const getNodeKey = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

// Updates `old` to match `next`, and returns whether selected text was left stale.
function patchNode(old, next, findings) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data === next.data) return false;
    if (isSelected(old)) return true;
    old.data = next.data;
    return false;
  }
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === next.getAttribute(name)) continue;
    if (next.hasAttribute(name)) old.setAttribute(name, next.getAttribute(name));
    else old.removeAttribute(name);
  }

  const unused = new Map();
  for (const child of old.childNodes) unused.set(getNodeKey(child), [...(unused.get(getNodeKey(child)) ?? []), child]);
  let hasStaleSelection = false;
  const children = [...next.childNodes].map((child) => {
    // A finding moves to another section when its cause appears or ends.
    const match = findings.get(child.id) ?? unused.get(getNodeKey(child))?.shift();
    if (!match && !child.querySelector?.(".finding")) return child;
    const target = match ?? child.cloneNode(false);
    hasStaleSelection = patchNode(target, child, findings) || hasStaleSelection;
    return target;
  });

  const retainedChildren = new Set(children);
  for (const child of [...old.childNodes].filter((child) => !retainedChildren.has(child))) {
    // A finding that is listed elsewhere is moved there, with its selection.
    if (findings.has(child.id)) continue;
    if (child.matches?.(".group, .finding") || !isSelected(child)) child.remove();
    else hasStaleSelection = true;
  }
  let position = old.firstChild;
  for (const child of children) {
    while (position && !retainedChildren.has(position)) position = position.nextSibling;
    if (child === position) position = position.nextSibling;
    else old.insertBefore(child, position);
  }
  return hasStaleSelection;
}

// Adds a copy of `element` to `page`, after the nearest element before it that is still there.
function copyIntoPage(element, page, deep) {
  const copy = element.cloneNode(deep);
  const parent = element.parentElement.id
    ? (page.getElementById(element.parentElement.id) ?? copyIntoPage(element.parentElement, page, false))
    : $("main", page);
  let before = element.previousElementSibling;
  while (before && page.getElementById(before.id)?.parentElement !== parent) before = before.previousElementSibling;
  if (before) page.getElementById(before.id).after(copy);
  else parent.insertBefore(copy, $(":scope > .finding", parent));
  if (!deep) for (const heading of element.querySelectorAll(":scope > h3, :scope > .small")) copy.append(heading.cloneNode(true));
  return copy;
}

// Copies unlisted findings that are being read into `page`, with a label, until they are closed or scrolled away.
function keepFindingsBeingRead(page) {
  for (const finding of document.querySelectorAll(".finding")) {
    if (page.getElementById(finding.id) || !isBeingRead(finding)) continue;
    const status = $(`[id^="ended-${CSS.escape(finding.id)}-"] .badge`, page)?.textContent;
    copyIntoPage(finding, page, true).dataset.gone =
      END_LABELS[status] ?? "No longer listed. Its link has its state.";
  }
}

// Focuses the finding or link on the screen that is nearest to `top`, so that the keyboard continues from there.
function focusNearest(top) {
  const getDistance = (element) => Math.abs(element.getBoundingClientRect().top - top);
  const findNearest = (selector) =>
    [...document.querySelectorAll(selector)].filter(isOnScreen).sort((a, b) => getDistance(a) - getDistance(b))[0];
  (findNearest(".finding summary") ?? findNearest("#findings, #pause, main a") ?? $("#pause")).focus({ preventScroll: true });
}

// Runs `change`, then restores the scroll position, the focus and the selection.
function preserveViewState(change) {
  const visible = [...document.querySelectorAll("main [id]:not(.group)")].filter(isOnScreen);
  const findings = visible.filter((element) => element.matches(".finding"));
  const anchors = [...findings.filter(isInUse), ...findings.filter(isBeingRead), ...(scrollY ? visible : [])];
  // Within a finding, the anchor is the focused or selected element, since the text above it can grow.
  const activeTarget = getSelection().isCollapsed ? document.activeElement : getSelection().anchorNode.parentElement;
  if (activeTarget.closest(".finding") && isOnScreen(activeTarget)) anchors.unshift(activeTarget);
  const tops = anchors.map((anchor) => anchor.getBoundingClientRect().top);
  const focused = document.activeElement;
  const focusedTop = focused.getBoundingClientRect().top;
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();

  change();
  setLength("--banner-height", $("#banner").offsetHeight);
  setLength("--spacer", 0);

  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
  const selection = getSelection();
  const moved = selection.anchorNode !== anchorNode || selection.focusNode !== focusNode;
  if (!isCollapsed && moved && anchorNode.isConnected && focusNode.isConnected) {
    selection.setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
  }
  const index = anchors.findIndex((anchor) => anchor.isConnected);
  const getShift = () => (index < 0 ? 0 : anchors[index].getBoundingClientRect().top - tops[index]);
  if (Math.abs(getShift()) >= 1) scrollBy(0, Math.round(getShift()));
  // The page cannot scroll above its top, so padding replaces what was removed above a finding that is being read.
  const anchoredFinding = anchors[index]?.closest(".finding");
  if (getShift() <= -1 && anchoredFinding && isBeingRead(anchoredFinding)) setLength("--spacer", -getShift());
  if (!focused.isConnected || focused.closest("[hidden]")) focusNearest(focusedTop);
}

function formatAge(time) {
  const seconds = Math.max(0, (Date.now() - time) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)}${unit}`;
}

function getFreshness() {
  if (paused) return ["paused", "Paused.", dataTime];
  if (failure) return ["stale", `Stale: ${failure}.`, dataTime];
  if (Date.now() - dataTime > STALE_AFTER_MS) return ["stale", "Stale: the diagnosis is not being updated.", dataTime];
  if (staleSelectionTime) return ["paused", "The selected text is paused, and has changed since.", staleSelectionTime];
  return [];
}

function showFreshness() {
  const [state, message, time] = getFreshness();
  const [reason, age] = $("#freshness").children;
  $("#freshness").hidden = !state;
  $("#resume").hidden = !paused;
  $("#pause").textContent = paused ? "Resume" : "Pause";
  document.title = state ? `[${state} ${formatAge(time)}] ${title}` : title;
  if (!state) return;
  // Screen readers announce the reason whenever it is written.
  if (reason.textContent !== message) reason.textContent = message;
  age.textContent = `The data is ${formatAge(time)} old.`;
}

function applyPage(page) {
  keepFindingsBeingRead(page);
  const listed = [...document.querySelectorAll(".finding")].filter((finding) => page.getElementById(finding.id));
  const findings = new Map(listed.map((finding) => [finding.id, finding]));
  const hasStaleSelection = patchNode($("main"), $("main", page), findings);
  patchNode($("#outage"), $("#outage", page), findings);
  staleSelectionTime = hasStaleSelection ? (staleSelectionTime ?? dataTime) : null;
  [title, dataTime, failure] = [page.title, getDiagnosisTime(page), ""];
  showFreshness();
}

async function refresh() {
  if (paused || refreshing) return;
  refreshing = true;
  let problem = "gpustall does not answer";
  try {
    // Not location.href, which can hold a user name and password that fetch refuses.
    const response = await fetch(location.origin + location.pathname + location.search, {
      signal: AbortSignal.timeout(2 * REFRESH_MS),
    });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    problem = response.ok ? "the response is not the status page, so reload it" : `the refresh got HTTP ${response.status}`;
    if (!response.ok || !page.body.dataset.age) throw new Error(problem);
    if (!paused) preserveViewState(() => applyPage(page));
  } catch {
    failure = problem;
    preserveViewState(showFreshness);
  } finally {
    refreshing = false;
  }
}

// navigator.clipboard does not exist on pages that are served over plain HTTP.
function copyCommand(button) {
  getSelection().selectAllChildren($("code", button.parentElement));
  const copied = document.execCommand("copy");
  if (copied) getSelection().removeAllRanges();
  button.firstChild.data = copied ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.firstChild.data = "Copy"), 2000);
}

function saveOpenFindings() {
  const openIds = [...document.querySelectorAll(".finding:has(> details[open])")].map((finding) => finding.id);
  history.replaceState({ openIds }, "");
}

// Opens the finding that the fragment names.
function openTargetFinding() {
  $(".finding:target > details")?.setAttribute("open", "");
}

window.addEventListener("hashchange", openTargetFinding);
document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copyCommand(target);
  if (target.matches("#pause, #resume")) {
    paused = !paused;
    preserveViewState(showFreshness);
    refresh();
  }
});
// The page is not cached, so Back would otherwise close every finding.
document.addEventListener("toggle", saveOpenFindings, true);
// Browsers slow down the timers of a background tab.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.documentElement.classList.add("js");
for (const id of history.state?.openIds ?? []) $(`#${CSS.escape(id)} > details`)?.setAttribute("open", "");
if (!history.state && $(".marked")?.getBoundingClientRect().top > innerHeight / 2) $(".marked").scrollIntoView();
setInterval(refresh, REFRESH_MS);
setInterval(() => preserveViewState(showFreshness), 1000);
