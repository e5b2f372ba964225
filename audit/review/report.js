"use strict";

// A row starts with these. All from TIME to BLOCKED are places in `texts`. After SHAPE come the places of the
// row's details, whose names are in `shapes[row[SHAPE]]`.
const [KIND, ATTENTION, TIME, CALLER, BACKEND, STATUS, OUTCOME, SUBJECT, APPROVER, SANDBOX, CHANGED, CONNECTED, BLOCKED, SHAPE] =
  Array(14).keys();
const KINDS = ["refused", "limit", "failed", "fine"];
// The column of the summary by caller that counts each kind.
const CALLER_COLUMNS = [0, 1, 1, 2];
const SELECTS = { status: STATUS, backend: BACKEND, caller: CALLER };
const SHOWN_CHARS = 20000;

const byId = (id) => document.getElementById(id);
const { texts, shapes, rows } = JSON.parse(byId("data").textContent);
byId("data").remove();
let lowered = null;

// Whatever a caller wrote becomes a text node, and never markup.
function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function button(label, action) {
  const made = element("button", label);
  made.addEventListener("click", action);
  return made;
}

// Adds the first few items, and a button for more.
function addPaged(parent, items, first, render) {
  let shown = 0;
  const more = button("", () => showMore(200));
  function showMore(count) {
    more.before(...items.slice(shown, shown + count).map(render));
    shown += count;
    more.textContent = `Show more of the other ${items.length - shown}`;
    if (shown >= items.length) more.remove();
  }
  parent.append(more);
  showMore(first);
}

function fillOnOpening(details, fill) {
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

function valueCell(text) {
  const cell = element("dd", text.slice(0, SHOWN_CHARS));
  const rest = text.length - SHOWN_CHARS;
  if (rest > 0) cell.append(button(`Show ${rest} more characters`, () => cell.replaceChildren(text)));
  return cell;
}

function entryOf(row) {
  const text = (field) => texts[row[field]];
  const summary = element(
    "summary",
    element("time", text(TIME).slice(0, 19)),
    element("span", text(CALLER)),
    element("span", text(BACKEND)),
    element("b", text(OUTCOME)),
    element("code", text(SUBJECT).slice(0, 300)),
    element("span", text(APPROVER) && `approved by ${text(APPROVER)}`),
  );
  const entry = element("details", summary);
  entry.className = `entry ${KINDS[row[KIND]]}`;
  return fillOnOpening(entry, () => {
    const lines = shapes[row[SHAPE]].flatMap((name, index) => [
      element("dt", texts[name]),
      valueCell(texts[row[SHAPE + 1 + index]]),
    ]);
    entry.append(element("dl", ...lines));
  });
}

function timelineOf([sandbox, own]) {
  own.sort((first, second) => (texts[first[TIME]] < texts[second[TIME]] ? -1 : 1));
  const worst = own.reduce((kind, row) => Math.min(kind, row[KIND]), KINDS.length - 1);
  const caller = own.map((row) => texts[row[CALLER]]).find(Boolean) ?? "";
  const summary = element(
    "summary",
    element("time", texts[own[0][TIME]].slice(0, 19)),
    element("span", caller),
    element("span", texts[own[0][BACKEND]]),
    element("b", own.length === 1 ? "1 entry" : `${own.length} entries`),
    element("code", texts[sandbox]),
    element("span", `until ${texts[own.at(-1)[TIME]].slice(0, 19)}`),
  );
  const timeline = element("details", summary);
  timeline.className = `entry timeline ${KINDS[worst]}`;
  return fillOnOpening(timeline, () => addPaged(timeline, own, 200, entryOf));
}

function emptied(id, count) {
  const section = byId(id);
  section.replaceChildren(section.firstElementChild);
  section.querySelector("output").textContent = count;
  return section;
}

// `tally` maps each name to its counts, which `headings` name. A click on a name filters by it.
function showSummary(id, tally, headings, control) {
  const section = emptied(id, tally.size);
  if (tally.size === 0) return section.append(element("p", "None."));
  const total = (counts) => counts.reduce((sum, count) => sum + count);
  const sorted = [...tally].sort(([, first], [, second]) => total(second) - total(first));
  const line = (name, cells) => {
    const made = element("div", name, ...cells.map((cell) => element("span", cell)));
    made.className = "tally";
    return made;
  };
  section.append(line(element("span"), headings));
  addPaged(section, sorted, 8, ([name, counts]) => {
    const choose = button(name, () => {
      byId(control).value = name;
      show();
    });
    return line(choose, counts);
  });
}

function count(tally, name, column, columns) {
  if (!tally.has(name)) tally.set(name, Array(columns).fill(0));
  ++tally.get(name)[column];
}

function showSummaries(found) {
  const [callers, paths, hosts] = [new Map(), new Map(), new Map()];
  const linesIn = (row, field) => (texts[row[field]] ? texts[row[field]].slice(0, -1).split("\n") : []);
  for (const row of found) {
    if (texts[row[STATUS]] && texts[row[CALLER]]) count(callers, texts[row[CALLER]], CALLER_COLUMNS[row[KIND]], 3);
    for (const path of linesIn(row, CHANGED)) count(paths, path, 0, 1);
    for (const host of linesIn(row, CONNECTED)) count(hosts, host, 0, 2);
    for (const host of linesIn(row, BLOCKED)) count(hosts, host, 1, 2);
  }
  showSummary("callers", callers, ["blocked", "failed", "fine"], "caller");
  showSummary("paths", paths, ["changes"], "text");
  showSummary("hosts", hosts, ["allowed", "blocked"], "text");
}

function showSandboxes(found) {
  const sandboxes = new Map();
  for (const row of found) {
    if (!texts[row[SANDBOX]]) continue;
    if (!sandboxes.has(row[SANDBOX])) sandboxes.set(row[SANDBOX], []);
    sandboxes.get(row[SANDBOX]).push(row);
  }
  const section = emptied("sandboxes", sandboxes.size);
  if (sandboxes.size === 0) section.append(element("p", "No lasting sandbox."));
  addPaged(section, [...sandboxes], 10, timelineOf);
}

// Each text is searched once, however many rows have it.
function search() {
  let found = rows;
  for (const [id, field] of Object.entries(SELECTS)) {
    const { value } = byId(id);
    if (value) found = found.filter((row) => texts[row[field]] === value);
  }
  const wanted = byId("text").value.toLowerCase();
  if (!wanted) return found;
  lowered ??= texts.map((text) => text.toLowerCase());
  const holds = lowered.map((text) => text.includes(wanted));
  return found.filter((row) => row.some((place, field) => field >= TIME && field !== SHAPE && holds[place]));
}

function show() {
  const found = [...search()].reverse();
  showSummaries(found);
  showSandboxes(found);
  for (const [id, attention] of [["attention", 1], ["others", 0]]) {
    const isHere = (row) => row[ATTENTION] === attention;
    const here = found.filter(isHere);
    addPaged(emptied(id, `${here.length} of ${rows.filter(isHere).length}`), here, 50, entryOf);
  }
}

for (const [id, field] of Object.entries(SELECTS)) {
  const values = [...new Set(rows.map((row) => texts[row[field]]))].filter(Boolean).sort();
  byId(id).append(new Option(`any ${id}`, ""));
  for (const value of values) byId(id).append(new Option(value, value));
}
// The filters can be given in the address, as in report.html#status=refused&text=git.
for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
  const control = byId(name);
  if (control?.parentElement.tagName !== "NAV") continue;
  if (control.options && ![...control.options].some((option) => option.value === value)) control.append(new Option(value, value));
  control.value = value;
}
document.querySelector("nav").addEventListener("input", show);
show();
