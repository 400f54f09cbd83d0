const MOST_OPERATION_COLUMNS = 5;

function operationsHeading({ group, focus, earliest, mismatch, uneven }) {
  if (mismatch && earliest < focus) return `${group}: the first mismatch is in one of collectives ${earliest} to ${focus}`;
  if (mismatch) return `${group}: the first mismatch is in collective ${focus}`;
  return uneven ? `${group}: not all have issued collective ${focus}` : `${group}: the last collectives`;
}

function operationCell([text, issued, odd, path]) {
  return el("td", { class: odd ? "odd mono" : text ? "mono" : "faint" }, text || (issued ? "issued; not kept" : "not issued"),
    path && el("div", { class: "faint" }, path));
}

function operationTable(operations, members) {
  const all = operations.columns
    .map(({ ranks: spans, cells }) => ({ cells, some: ranksIn(spans).filter((rank) => members.has(rank)) }))
    .filter(({ some }) => some.length > 0);
  if (all.length === 0) return null;
  const columns = columnsToShow(all, ({ some }) => some, MOST_OPERATION_COLUMNS);
  const numbers = columns[0].cells.map((cell, offset) => operations.first + offset);
  const marked = (number) => number === operations.focus && (operations.mismatch || operations.uneven);
  return [
    el("h3", {}, operationsHeading(operations)),
    operations.madeAt && note(`Made at ${operations.madeAt}.`),
    table(["Number", ...columns.map(({ some }) => ranksButton(some))], numbers, numbers.length, (number) =>
      el("tr", { class: marked(number) && "focus" }, el("td", {}, number),
        columns.map(({ cells }) => operationCell(cells[number - operations.first]))), { class: columns.length > 2 && "wide" }),
    all.length > columns.length && note(`And ${counted(all.length - columns.length, "other sequence")}: filter by rank to see them.`),
  ];
}

function operationsView() {
  if (data.operations.length === 0) return note("No collective is recorded.");
  return following(({ members }) => {
    const tables = data.operations.map((operations) => operationTable(operations, members)).filter(Boolean);
    const list = el("div");
    return tables.length > 0 ? [list, paged(list, tables, 2, (one) => one)] : note("No collective of these ranks is recorded here.");
  });
}
