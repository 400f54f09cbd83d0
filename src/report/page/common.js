// Text from a job reaches the document only through append() and attributes, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);

// In the order of RankState.
const STATES = [
  ["blamed", "named in the verdict"],
  ["waiting", "waiting"],
  ["frozen", "stopped or unreachable"],
  ["failed", "failed"],
  ["idle", "idle"],
  ["running", "running"],
  ["finished", "finished"],
  ["quiet", "no error logged"],
  ["unseen", "not seen"],
];

const ranks = data.ranks.map(([number, host, state, pid, nccl, doing, place, stages, log], row) => ({
  row, number, state, pid, stages, log,
  host: data.texts[host], nccl: data.texts[nccl], doing: data.texts[doing], place: data.texts[place],
  blamed: state === 0,
}));

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value === true) node.setAttribute(name, "");
    else if (value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const note = (text) => el("p", { class: "faint" }, text);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const holdsCulprit = (some) => some.some((rank) => rank.blamed);
const rankName = (rank) => (rank.number === null ? `pid ${rank.pid}` : `rank ${rank.number}`);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// `spans` holds pairs of a first and a last row.
function ranksIn(spans) {
  const found = [];
  for (let i = 0; i < spans.length; i += 2) {
    for (let row = spans[i]; row <= spans[i + 1]; ++row) found.push(ranks[row]);
  }
  return found;
}

function rangesText(some, most = 4) {
  const numbers = [...new Set(some.map((rank) => rank.number))].filter((n) => n !== null).sort((a, b) => a - b);
  const parts = [];
  for (let first = 0, last = 0; first < numbers.length; first = ++last) {
    while (numbers[last + 1] === numbers[last] + 1) ++last;
    parts.push(first === last ? numbers[first] : `${numbers[first]}-${numbers[last]}`);
  }
  for (const rank of some) {
    if (rank.number === null) parts.push(`${rank.host}:${rank.pid}`);
  }
  return parts.slice(0, most).join(",") + (parts.length > most ? ",..." : "");
}

function ranksText(some) {
  if (some.length !== 1) return `${counted(some.length, "rank")} [${rangesText(some)}]`;
  return rankName(some[0]) + (some[0].host ? ` on ${some[0].host}` : "");
}

function ranksButton(some, text = ranksText(some)) {
  const blamed = some.every((rank) => rank.blamed);
  return el("button", { class: blamed && "alarm", title: "Show only these", onclick: () => select(some) }, text);
}

// Adds items to `parent` a page at a time, and returns the button that asks for more.
function paged(parent, items, size, render) {
  let shown = 0;
  const more = el("button", { class: "more", onclick: showPage });
  function showPage() {
    const page = items.slice(shown, shown + Math.min(Math.max(size, shown), 1000));
    filled(parent, {}, page.map(render));
    shown += page.length;
    more.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
    more.hidden = shown === items.length;
  }
  showPage();
  return more;
}

function table(heads, items, size, rowOf, attributes = {}) {
  const body = el("tbody");
  const head = el("thead", {}, el("tr", {}, heads.map((text) => el("th", {}, text))));
  const more = paged(body, items, size, rowOf);
  return el("div", { class: "scroll" }, el("table", attributes, head, body), more);
}

const row = (...cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell)));

// Picks the groups to show: the largest first, then those that hold a culprit, then the smallest.
function columnsToShow(groups, ranksOf, most) {
  const [largest, ...rest] = [...groups].sort((a, b) => ranksOf(b).length - ranksOf(a).length);
  rest.sort((a, b) => holdsCulprit(ranksOf(b)) - holdsCulprit(ranksOf(a)) || ranksOf(a).length - ranksOf(b).length);
  return [largest, ...rest].slice(0, most);
}

const followers = [];

function show(id, render) {
  filled(document.getElementById(id), {}, [render()]);
}

// A part of a view that is drawn again for each selection.
function following(render) {
  const holder = el("div");
  followers.push((selection) => {
    holder.replaceChildren();
    filled(holder, {}, [render(selection)]);
  });
  return holder;
}

// `hosts` are those asked for by name, which may have lines of their own and no rank.
function announce(some, hosts) {
  const everyone = !hosts;
  document.getElementById("selected").textContent = everyone ? "" : counted(some.length, "rank");
  const selection = { some, everyone, hosts: hosts ?? new Set(), members: new Set(some) };
  for (const follow of followers) follow(selection);
}

function select(some) {
  document.getElementById("filter").value = rangesText(some, Infinity);
  announce(some, new Set());
}

function selectByText(text) {
  const terms = text.toLowerCase().replace(/(\d)\s*[-\u2013]\s*(?=\d)/g, "$1-").split(/[\s,;]+/).filter(Boolean);
  if (terms.length === 0) return announce(ranks, null);
  const ranges = terms.map((term) => /^(\d+)(?:-(\d+))?$/.exec(term)).filter(Boolean)
    .map(([, first, last]) => [Number(first), Number(last ?? first)]);
  const words = new Set(terms);
  announce(ranks.filter(({ number, host, pid }) =>
    words.has(host.toLowerCase()) || words.has(`${host}:${pid}`.toLowerCase()) ||
    (number !== null && ranges.some(([first, last]) => first <= number && number <= last))), words);
}
