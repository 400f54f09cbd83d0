function findingBody({ details, next }) {
  return [
    details.length > 0 && el("ul", {}, details.map((line) => el("li", {}, line))),
    next.map((step) => el("p", {}, el("b", {}, "Next: "), step)),
  ];
}

const causeLabel = (finding) => el("span", { class: "cause mono" }, finding.cause);

function verdictView() {
  const { verdict } = data;
  const hosts = new Set(ranks.map((rank) => rank.host).filter(Boolean));
  const size = ranks.length > 0 && counted(ranks.length, "rank") + (hosts.size ? `, ${counted(hosts.size, "node")}` : "");
  document.getElementById("verdict").className = verdict.cause;
  if (data.step) document.title += ` in ${data.step}`;
  return [
    el("div", {}, causeLabel(verdict),
      el("span", { class: "faint" }, [verdict.certainty, data.step && `${/^\d+$/.test(data.step) ? "job" : "step"} ${data.step}`, size].filter(Boolean).join(" \u00b7 "))),
    el("h1", {}, verdict.summary),
    findingBody(verdict),
    data.findings.map((finding) =>
      el("details", {}, el("summary", {}, "Also: ", causeLabel(finding), finding.summary), findingBody(finding))),
    el("p", { class: "facts faint" }, data.facts.map(([name, value]) => el("span", {}, `${name}: ${value} `))),
  ];
}
