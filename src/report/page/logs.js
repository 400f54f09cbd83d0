const MOST_LOG_COLUMNS = 3;

// See LineForms: a line is the number of its form, and the words in which it differs from that form's first.
function linesOf(rank) {
  return rank.log.split(";").map((line) => {
    const [form, ...words] = line.split(" ");
    const [fixed, usual] = data.forms[form];
    return { form, text: fixed.map((part, i) => part + (words[i] || usual[i] || "")).join("") };
  });
}

// Adds a column of lines to `rows`, along the longest sequence of forms that they have in common.
function aligned(rows, lines, column) {
  const common = Array.from({ length: rows.length + 1 }, () => new Uint16Array(lines.length + 1));
  for (let i = rows.length - 1; i >= 0; --i) {
    for (let j = lines.length - 1; j >= 0; --j) {
      common[i][j] = rows[i].form === lines[j].form ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const merged = [];
  for (let i = 0, j = 0; i < rows.length || j < lines.length;) {
    const same = rows[i]?.form === lines[j]?.form;
    if (!same && (j === lines.length || (i < rows.length && common[i + 1][j] >= common[i][j + 1]))) {
      merged.push(rows[i++]);
      continue;
    }
    const next = same ? rows[i++] : { form: lines[j].form, texts: [] };
    next.texts[column] = lines[j++].text;
    merged.push(next);
  }
  return merged;
}

// NCCL's prefix is the same on each of a rank's lines, and recedes.
function logLine(text = "") {
  const [prefix = ""] = /^.{0,80}?NCCL INFO /.exec(text) ?? [];
  return [prefix && el("span", { class: "faint" }, prefix), text.slice(prefix.length)];
}

function logColumns({ some, everyone }) {
  const logged = some.filter((rank) => rank.log);
  const silent = some.filter((rank) => !rank.log);
  if (logged.length === 0) return note(everyone ? "No rank's last lines were kept." : "No lines of these ranks were kept.");
  const oneByOne = !everyone && logged.length <= MOST_LOG_COLUMNS;
  const alike = (rank) => (rank.alike ??= `${rank.blamed} ${rank.log.replace(/ [^;]*/g, "")}`);
  const groups = [...grouped(logged, oneByOne ? (rank) => rank : alike).values()];
  const columns = oneByOne ? groups : columnsToShow(groups, (group) => group, MOST_LOG_COLUMNS);
  const rows = columns.reduce((merged, [first], column) => aligned(merged, linesOf(first), column), []);
  const heads = columns.map((group) =>
    [ranksButton(group), group.length > 1 && el("span", { class: "faint" }, `, as on ${rankName(group[0])}`)]);
  return [
    el("div", { class: "from-end" }, table(heads, rows, rows.length, ({ texts }) => {
      const own = columns.length > 1 && texts.filter(Boolean).length === 1;
      return el("tr", {}, columns.map((group, column) =>
        el("td", { class: column in texts ? (own ? "own mono" : "mono") : "gap" }, logLine(texts[column]))));
    }, { class: "aligned" })),
    groups.length > columns.length && note(`And ${counted(groups.length - columns.length, "other log")}: filter by rank to see them.`),
    silent.length > 0 && el("p", { class: "faint" }, "No lines from ", ranksButton(silent), "."),
  ];
}

function notableLines({ some, everyone, hosts }) {
  const numbers = new Set(some.map((rank) => rank.number));
  const ownHosts = new Set(some.map((rank) => rank.host));
  const own = data.notable.filter(([number, host]) =>
    everyone || (number === null ? ownHosts.has(host) || hosts.has(host.toLowerCase()) : numbers.has(number)));
  return own.length > 0 && [
    el("h3", {}, "Warnings and errors"),
    table(["Rank", "Host", "Line"], own, 10, ([number, host, place, text]) =>
      row(number, el("span", { style: "white-space: nowrap" }, host),
        el("span", { class: "mono" }, place && el("span", { class: "faint" }, `${place}: `), text))),
  ];
}

const logsView = () => following((selection) => [logColumns(selection), notableLines(selection)]);
