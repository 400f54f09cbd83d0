const MOST_LABELLED = 256;

const swatch = (name) => el("span", { class: `swatch ${name}` });

function rankTitle(rank) {
  return [ranksText([rank]), STATES[rank.state][1], rank.nccl, rank.doing, rank.place].filter(Boolean).join("\n");
}

function nodeGrid() {
  const dense = ranks.length > MOST_LABELLED;
  const side = ranks.length > 4096 ? 4 : ranks.length > 1024 ? 7 : 12;
  const named = new Set(data.verdict.culprits.map((culprit) => culprit.host).filter(Boolean));
  const nodes = grouped(ranks, (rank) => rank.host);
  for (const host of named) {
    if (!nodes.has(host)) nodes.set(host, []);
  }
  const cells = ranks.map((rank) =>
    el("i", { class: STATES[rank.state][0], "data-row": rank.row }, !dense && (rank.number ?? "?")));
  followers.push(({ members }) => {
    for (const rank of ranks) cells[rank.row].classList.toggle("unselected", !members.has(rank));
  });
  const pointedAt = (action) => ({ target }) => target.dataset.row && action(ranks[target.dataset.row], target);
  return el("div", {
    class: dense ? "nodes dense" : "nodes",
    style: `--cell: ${side}px`,
    onclick: pointedAt((rank) => select([rank])),
    onmouseover: pointedAt((rank, cell) => { cell.title = rankTitle(rank); }),
  }, [...nodes].map(([host, own]) => {
    const columns = Math.max(4, Math.ceil(own.length / 2));
    const width = dense ? columns * (side + 1) : Math.max(8, columns) * 30;
    return el("div", { class: named.has(host) ? "node named" : "node", title: host },
      !dense && (host || "host not known"),
      el("div", { class: "cells", style: `max-width: ${width}px` }, own.map((rank) => cells[rank.row])));
  }));
}

function rankTable({ some, everyone }) {
  const sorted = [...some].sort((a, b) => b.blamed - a.blamed);
  return el("details", { open: !everyone }, el("summary", {}, "As a table"),
    table(["Rank", "Host", "Pid", "State", "NCCL", "Process", "Place"], sorted, 16, (rank) =>
      row(rank.number ?? "?", rank.host, rank.pid || "", [swatch(STATES[rank.state][0]), STATES[rank.state][1]],
        rank.nccl, rank.doing, rank.place)));
}

function mapView() {
  if (ranks.length === 0 && data.verdict.culprits.length === 0) return note("The evidence shows no rank.");
  const states = [...grouped(ranks, (rank) => rank.state)].sort(([a], [b]) => a - b);
  return [
    el("div", { class: "legend" }, states.map(([state, some]) =>
      el("span", {}, swatch(STATES[state][0]), `${STATES[state][1]}: `, ranksButton(some)))),
    nodeGrid(),
    following(rankTable),
  ];
}
