const SHORTEST_FOLD = 3;
const INNERMOST_SHOWN = 3;

// A node is [parent, function, source, the ranks whose stack ends in it, whether it is the user's code], and follows its parent.
function treeOf(nodes, members) {
  const tree = nodes.map(([, name, source, spans, users]) => {
    const ending = ranksIn(spans).filter((rank) => members.has(rank));
    return { name, source, users, ending, used: ending.length > 0, children: [] };
  });
  for (let index = tree.length - 1; index > 0; --index) {
    const parent = tree[nodes[index][0]];
    if (!tree[index].used) continue;
    parent.used = true;
    parent.children.push(tree[index]);
  }
  return tree[0];
}

function ranksBelow(top) {
  const found = new Set();
  const queue = [top];
  for (const node of queue) {
    for (const rank of node.ending) found.add(rank);
    for (const child of node.children) queue.push(child);
  }
  return [...found];
}

const frameLine = ({ name, source, users }) =>
  el("div", { class: users ? "frame mono users" : "frame mono" }, name || "(no symbol)", " ", el("span", { class: "faint" }, source));

// The user's frames, what they call and the innermost stay in sight. The libraries' between them are folded.
function framesOf(run) {
  const ends = run.at(-1).children.length === 0;
  const stretches = [];
  run.forEach((frame, index) => {
    const kept = frame.users || !!run[index - 1]?.users || (ends && index >= run.length - INNERMOST_SHOWN);
    if (stretches.at(-1)?.kept !== kept) stretches.push({ kept, frames: [] });
    stretches.at(-1).frames.push(frame);
  });
  return stretches.map(({ kept, frames }) => {
    if (kept || frames.length < SHORTEST_FOLD) return frames.map(frameLine);
    const unfold = el("button", { class: "fold", onclick: () => unfold.replaceWith(...frames.map(frameLine)) },
      `${frames.length} library frames`);
    return unfold;
  });
}

function runTitle(run) {
  const { name, source } = run.findLast((frame) => frame.users) ?? run.at(-1);
  return `in ${name || source}`;
}

// Branches are built when they are opened. The largest and the culprits' are open from the start.
function branchesOf(parent, depth) {
  const branches = columnsToShow(parent.children.map((node) => ({ node, some: ranksBelow(node) })), (one) => one.some, Infinity);
  const list = el("div");
  return [list, paged(list, branches.filter(Boolean), 8, (branch) => {
    const run = [branch.node];
    while (run.at(-1).children.length === 1 && run.at(-1).ending.length === 0) run.push(run.at(-1).children[0]);
    const culprit = holdsCulprit(branch.some);
    const open = depth < 2 ? branches.length <= 3 || branch === branches[0] || culprit : culprit && branches.indexOf(branch) < 2;
    const body = el("div");
    const build = () => body.hasChildNodes() || filled(body, {}, [framesOf(run), branchesOf(run.at(-1), depth + 1)]);
    if (open) build();
    return el("details", { class: branch.some.every((rank) => rank.blamed) ? "branch holds-culprit" : "branch", open, ontoggle: build },
      el("summary", {}, ranksButton(branch.some), " ", el("span", { class: "faint mono" }, runTitle(run))),
      body);
  })];
}

function stacksView() {
  const { leading, others, problems } = data.stacks;
  const trouble = problems.slice(0, 4).map((problem) => note(`Missing or incomplete: ${problem}`));
  if (leading.length === 1) return [note("No stacks were captured."), trouble];
  return [following(({ members }) => {
    const [main, rest] = [treeOf(leading, members), treeOf(others, members)];
    const more = el("details", { ontoggle: () => more.children.length > 1 || filled(more, {}, branchesOf(rest, 2)) },
      el("summary", {}, "Other threads"));
    return [main.used ? branchesOf(main, 0) : note("No stacks of these ranks."), rest.used && more];
  }), trouble];
}
