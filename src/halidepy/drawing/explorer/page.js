"use strict";
const find = selector => document.querySelector(selector);
const {schedule, steps, lines} = JSON.parse(find("#data").textContent);
const checkboxes = [...document.querySelectorAll("input")];
const panels = [...document.querySelectorAll("details")];
// So many unchanged lines stay in view on each side of a change, and no fold is shorter.
const CONTEXT = 3;
const KEYWORDS = "(?:\\w+ )?for|if|else|produce|realize|allocate|free|fail if|atomic|prefetch|kernel|define|declare";
const TOKENS = new RegExp(`(^(?:${KEYWORDS})(?=[ :]|$))|(?<![\\w.$%'])\\d+(?:\\.\\d+)?\\b|(# steady state$)`, "g");

let current = steps[0];
// The folds of this step that the reader has opened, each known by its first row.
let openFolds = new Set();

// Drawing.

// Strings become text nodes, so nothing in a name is ever read as markup.
function make(tag, className, children = []) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children) element.append(child);
  return element;
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const anchor = step => "#" + encodeURIComponent(step.name.replaceAll(" ", "_"));

function prose(text) {
  return text.split(/(`[^`]+`|\B\*\w[\w ]*\*\B)/).map(
    (part, at) => at % 2 ? make(part[0] === "`" ? "code" : "em", "", [part.slice(1, -1)]) : part);
}

function coloured(text, startsLine) {
  const parts = [];
  let done = 0;
  for (const {0: token, 1: keyword, 2: steady, index} of text.matchAll(TOKENS)) {
    if (keyword && !startsLine) continue;
    parts.push(text.slice(done, index), make("span", keyword ? "keyword" : steady ? "steady" : "number", [token]));
    done = index + token.length;
  }
  return [...parts, text.slice(done)];
}

// Every second piece is marked. The indentation becomes padding, so that a line can wrap beneath it.
function line([first, ...rest], sign) {
  const indentation = first.match(/^\s*/)[0];
  const pieces = [first.slice(indentation.length), ...rest];
  const parts = pieces.flatMap((piece, at) => {
    const words = coloured(piece, at === (pieces[0] ? 0 : 1));
    return at % 2 ? make("mark", "", words) : words;
  });
  const element = make({"+": "ins", "-": "del"}[sign] ?? "div", "line", parts);
  element.style.setProperty("--depth", indentation.replaceAll("\t", "    ").length);
  return element;
}

function rows(start, end) {
  const fragment = document.createDocumentFragment(), showsRemoved = find("#removed").checked;
  for (let at = start; at < end; at++) {
    if (showsRemoved || current.signs[at] !== "-") fragment.append(line(lines[current.lines[at]], current.signs[at]));
  }
  return fragment;
}

// The button stays when its fold opens, so the keyboard keeps its place and can close the fold again.
function fold(start, end) {
  const button = make("button", "fold", [counted(end - start, "unchanged line")]), contents = make("div");
  const draw = () => {
    button.setAttribute("aria-expanded", openFolds.has(start));
    contents.replaceChildren(openFolds.has(start) ? rows(start, end) : "");
  };
  button.onclick = () => {
    if (!openFolds.delete(start)) openFolds.add(start);
    draw();
    remember();
  };
  draw();
  return [button, contents];
}

function drawListing() {
  const {signs} = current, continuations = new Set(current.continuations);
  const listing = document.createDocumentFragment();
  const runs = find("#folded").checked && signs.trim() ? signs.matchAll(/ +/g) : [];
  let done = 0;
  for (const {0: run, index} of runs) {
    let start = index && index + CONTEXT;
    let end = index + run.length === signs.length ? signs.length : index + run.length - CONTEXT;
    // A fold never cuts a wrapped statement in two.
    while (continuations.has(start)) start++;
    while (continuations.has(end)) end--;
    if (end - start < CONTEXT) continue;
    listing.append(rows(done, start), ...fold(start, end));
    done = end;
  }
  listing.append(rows(done, signs.length));
  find("#listing").replaceChildren(listing);
}

function drawAbout() {
  const remarks = [`step ${steps.indexOf(current) + 1} of ${steps.length}`];
  if (current.isOptional) remarks.push("optional: results are the same without it");
  find("#about h2").textContent = current.name;
  find("#remarks").textContent = remarks.join(" \u00b7 ");
  find("#summary").replaceChildren(...prose(current.summary));
  find("#explanation div").replaceChildren(...current.explanation.map(
    ({isExample, text}) => isExample ? make("pre", "", [text]) : make("p", "", prose(text))));
  find("#explanation").hidden = !current.explanation.length;
  // The first step is the compiler's input, so there the schedule stands beside the algorithm and needs no panel.
  find("#beside").hidden = current !== steps[0];
  find("#schedule").hidden = current === steps[0];
  find("#key-lowered").hidden = !current.isLowered;
  find("#key-generated").hidden = current.isLowered;
  find("#options").hidden = !current.signs.trim();
}

function drawSteps() {
  steps.forEach((step, at) => {
    links[at].hidden = !isListed(step) && step !== current;
    links[at].ariaCurrent = step === current ? "step" : null;
  });
  find("#previous").setAttribute("aria-disabled", !neighbour(-1));
  find("#next").setAttribute("aria-disabled", !neighbour(1));
}

// The browser's history. An entry's address names the step, and its state holds all else that the reader has set.

function remember() {
  if (stepOf(location.hash) !== current) return; // the entry is already another step's, which is about to be shown
  history.replaceState({
    checked: checkboxes.map(box => box.checked),
    open: panels.map(panel => panel.open),
    folds: [...openFolds],
    scroll: scrollY,
  }, "");
}

// A new entry has no state yet. It starts at the top, and keeps the checkboxes and panels as they are.
function show() {
  const {checked = [], open = [], folds = [], scroll = 0} = history.state ?? {};
  checked.forEach((value, at) => checkboxes[at].checked = value);
  open.forEach((value, at) => panels[at].open = value);
  current = stepOf(location.hash);
  openFolds = new Set(folds);
  openMenu(false);
  drawSteps();
  drawAbout();
  drawListing();
  revealLink();
  scrollTo(0, scroll);
  remember();
}

// Moving.

const stepOf = hash => steps.find(step => anchor(step) === hash) ?? steps[0];
const isListed = step => !step.isIdle || find("#idle").checked;

function neighbour(direction) {
  let at = steps.indexOf(current) + direction;
  while (steps[at] && !isListed(steps[at])) at += direction;
  return steps[at];
}

function go(step) {
  if (!step) return;
  remember();
  location.hash = anchor(step);
  show();
}

function openMenu(isOpen) {
  find("#menu").setAttribute("aria-expanded", isOpen);
}

// scrollIntoView would scroll the page as well as the list.
function revealLink() {
  const list = find("nav"), link = links[steps.indexOf(current)];
  const lowest = link.offsetTop + link.offsetHeight - list.clientHeight;
  list.scrollTop = Math.max(Math.min(list.scrollTop, link.offsetTop), lowest);
}

// Setting up.

const links = steps.map((step, at) => {
  if (step.phase !== steps[at - 1]?.phase) find("nav").append(make("h2", "", [step.phase]));
  const link = make("a", step.isIdle ? "idle" : "", [make("span", "", [step.name])]);
  const [added, removed] = ["+", "-"].map(sign => step.signs.split(sign).length - 1);
  if (added) link.append(make("span", "plus", [`+${added}`]));
  if (removed) link.append(make("span", "minus", [`\u2212${removed}`]));
  link.href = anchor(step);
  link.onclick = event => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(step);
    if (!link.offsetParent) find("#about h2").focus({preventScroll: true}); // the list has closed, as on a phone
  };
  find("nav").append(link);
  return link;
});
find("#idle + span").textContent = `List the ${steps.filter(step => step.isIdle).length} passes that changed nothing`;
for (const place of ["#schedule .code", "#beside .code"]) {
  find(place).append(...schedule.trimEnd().split("\n").map(text => line([text])));
}

find("#skip").onclick = () => {
  openMenu(false);
  find("#listing").focus();
};
find("#menu").onclick = () => {
  openMenu(find("#menu").ariaExpanded === "false");
  revealLink();
};
find("#previous").onclick = () => go(neighbour(-1));
find("#next").onclick = () => go(neighbour(1));
find("#idle").onchange = drawSteps;
find("#removed").onchange = find("#folded").onchange = drawListing;
addEventListener("change", remember);
for (const panel of panels) panel.ontoggle = remember;

addEventListener("keydown", event => {
  if (event.key === "Escape" && find("#menu").ariaExpanded === "true") {
    openMenu(false);
    find("#menu").focus();
  }
  const direction = {ArrowLeft: -1, ArrowRight: 1}[event.key];
  const isModified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  // A wide example keeps the arrows, to scroll by.
  if (direction && !isModified && !event.target.closest("pre")) {
    event.preventDefault();
    go(neighbour(direction));
  }
});

// Browsers limit how often a page may write to its history, so the place is noted only once scrolling pauses.
let pause;
addEventListener("scroll", () => {
  clearTimeout(pause);
  pause = setTimeout(remember, 100);
});
addEventListener("hashchange", () => stepOf(location.hash) !== current && show());
history.scrollRestoration = "manual";
show();
