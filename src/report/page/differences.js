function traitRow({ name, sides }) {
  const list = el("div");
  const more = paged(list, sides, 6, ({ value, ranks: spans }) =>
    el("div", {}, el("span", { class: "mono" }, value), " \u2014 ", ranksButton(ranksIn(spans))));
  return row(el("span", { class: "mono" }, name), [list, more]);
}

function differencesView() {
  if (data.traits.length === 0) return note("No setting or version is recorded.");
  const differing = data.traits.filter(({ sides }) => sides.length > 1);
  const shared = data.traits.filter(({ sides }) => sides.length === 1);
  return [
    differing.length > 0 ? table(["Differs", "Values"], differing, 50, traitRow) : note("The ranks that show them do not differ."),
    shared.length > 0 && el("details", {}, el("summary", {}, `The same wherever it is known (${shared.length})`),
      table(["Name", "Value"], shared, 200, traitRow)),
  ];
}
