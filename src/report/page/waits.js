const MOST_BOXES = 10;
const MOST_LAYERS = 6;

const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// How many waits lie between each rank and the end of its chain. A cycle ends at a culprit, or anywhere.
function distancesOf(waits) {
  const neededIn = grouped(waits.flatMap((wait) => wait.awaited.map((rank) => [rank, wait])), ([rank]) => rank);
  const waiters = new Set(waits.flatMap((wait) => wait.waiters));
  const distances = new Map();
  const followed = new Set();
  function spreadFrom(ends) {
    const queue = ends.filter((rank) => !distances.has(rank));
    for (const rank of queue) distances.set(rank, 0);
    for (const rank of queue) {
      for (const [, wait] of neededIn.get(rank) ?? []) {
        if (followed.has(wait)) continue;
        followed.add(wait);
        for (const waiter of wait.waiters.filter((other) => !distances.has(other))) {
          distances.set(waiter, distances.get(rank) + 1);
          queue.push(waiter);
        }
      }
    }
  }
  spreadFrom([...neededIn.keys()].filter((rank) => !waiters.has(rank)));
  for (const wait of waits) {
    if (wait.awaited.length === 0) spreadFrom(wait.waiters);
  }
  const awaited = [...neededIn.keys()];
  for (const rank of [...awaited.filter((one) => one.blamed), ...awaited]) {
    if (!distances.has(rank)) spreadFrom(neededIn.get(rank)[0][1].awaited.filter((one) => one.blamed === rank.blamed));
  }
  return distances;
}

// Ranks that play the same part in every wait share a box. Where those are too many, each layer is one.
function boxesOf(waits, distances) {
  const parts = new Map();
  waits.forEach((wait, index) => {
    for (const rank of wait.waiters) parts.set(rank, `${parts.get(rank)} ${index}`);
    for (const rank of wait.awaited) parts.set(rank, `${parts.get(rank)} -${index}`);
  });
  const layerOf = (rank) => Math.min(distances.get(rank), MOST_LAYERS - 1);
  let groups = grouped(parts.keys(), (rank) => `${rank.blamed} ${parts.get(rank)}`);
  if (groups.size > MOST_BOXES) groups = grouped(parts.keys(), (rank) => `${rank.blamed} ${layerOf(rank)}`);
  return [...groups.values()].map((some) => ({ some, layer: layerOf(some[0]) }));
}

// Gives each box its `targets`: those that it waits for, each with one such wait.
function connect(boxes, waits) {
  const boxOf = new Map(boxes.flatMap((box) => box.some.map((rank) => [rank, box])));
  const boxesIn = (some) => new Set(some.map((rank) => boxOf.get(rank)));
  for (const box of boxes) box.targets = new Map();
  for (const wait of waits) {
    const targets = boxesIn(wait.awaited);
    for (const from of boxesIn(wait.waiters)) {
      for (const to of targets) from.targets.set(to, wait);
    }
  }
}

// A box stands left of all that it waits for, except where that closes a cycle.
function arrange(boxes) {
  function columnOf(box) {
    if ("column" in box) return box.column;
    box.column = -1;
    box.column = Math.max(-1, ...[...box.targets.keys()].map(columnOf)) + 1;
    return box.column;
  }
  [...boxes].sort((a, b) => b.layer - a.layer).forEach(columnOf);
}

function waitGraph(waits, distances) {
  const [width, height, across, down] = [150, 42, 222, 70];
  const boxes = boxesOf(waits, distances);
  connect(boxes, waits);
  arrange(boxes);
  const deepest = Math.max(...boxes.map((box) => box.column));
  for (const [column, own] of grouped(boxes, (box) => box.column)) {
    own.forEach((box, index) => Object.assign(box, { x: 2 + (deepest - column) * across, y: 2 + index * down }));
  }
  const arrows = new Map();
  let bottom = Math.max(...boxes.map((box) => box.y)) + height + 2;
  for (const from of boxes) {
    for (const [to, wait] of from.targets) {
      const [x, y, dip] = [from.x + width / 2 - 20, from.y + height, 16 + 14 * Math.abs(from.column - to.column)];
      const beside = from.column === to.column + 1;
      const path = beside
        ? `M${from.x + width},${from.y + height / 2} L${to.x - 2},${to.y + height / 2}`
        : `M${x},${y} C${x},${y + dip} ${to.x + width / 2 + 20},${to.y + height + dip} ${to.x + width / 2 + 20},${to.y + height + 2}`;
      if (!beside) bottom = Math.max(bottom, Math.max(from.y, to.y) + height + dip);
      arrows.set(path, wait);
    }
  }
  const cut = (text) => (text.length > 22 ? `${text.slice(0, 21)}\u2026` : text);
  return svg("svg", { class: deepest > 2 && "wide", width: deepest * across + width + 4, height: bottom, role: "img", "aria-label": "Arrows lead from ranks that wait to those that they wait for" },
    svg("marker", { id: "head", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
      svg("path", { d: "M0,0 L8,4 L0,8z" })),
    [...arrows].map(([d, wait]) => svg("path", { d, class: wait.guessed ? "arrow guessed" : "arrow" }, svg("title", {}, wait.what))),
    boxes.map(({ some, x, y }) => svg("g", { class: holdsCulprit(some) && "holds-culprit", onclick: () => select(some) },
      svg("rect", { x, y, width, height, rx: 6 }),
      svg("text", { x: x + width / 2, y: y + 18 }, some.length === 1 ? rankName(some[0]) : counted(some.length, "rank")),
      svg("text", { x: x + width / 2, y: y + 34, class: "faint" }, cut(some.length === 1 ? some[0].host : rangesText(some))))));
}

function awaitedCell({ awaited, guessed, unplaced }) {
  if (awaited.length === 0) return unplaced ? "ranks that the evidence does not show" : "nobody: all are inside";
  return [guessed && "some of ", ranksButton(awaited), unplaced && ", and ranks that the evidence does not show"];
}

function waitsView() {
  if (data.waits.length === 0) return note("No rank is known to wait for another.");
  const waits = data.waits.map((wait) => ({ ...wait, waiters: ranksIn(wait.waiters), awaited: ranksIn(wait.awaited) }));
  const distances = distancesOf(waits);
  for (const wait of waits) wait.distance = wait.waiters.reduce((most, rank) => Math.max(most, distances.get(rank)), 0);
  waits.sort((a, b) => holdsCulprit(b.awaited) - holdsCulprit(a.awaited) || a.distance - b.distance);
  return [
    waits.some((wait) => wait.awaited.length > 0) && el("div", { class: "scroll" }, waitGraph(waits, distances)),
    following(({ members }) => {
      const own = waits.filter((wait) => [wait.waiters, wait.awaited].some((side) => side.some((rank) => members.has(rank))));
      return table(["Waiting", "In", "For"], own, 6, (wait) => row(ranksButton(wait.waiters), wait.what, awaitedCell(wait)));
    }),
  ];
}
