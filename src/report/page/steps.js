function timeText(seconds) {
  if (seconds >= 60) return spanText(1000 * seconds);
  return seconds >= 1 ? `${Number(seconds.toPrecision(3))} s` : `${Number((1000 * seconds).toPrecision(3))} ms`;
}

const percentText = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;

// Both charts have the same axis of steps, so that a rise in time stands above the lag that caused it.
function stepChart(labels, plot) {
  const { count } = data.steps;
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => el("span", {}, Math.round(share * count).toLocaleString("en")));
  return el("div", { class: "chart" }, el("div", { class: "scale faint" }, labels.map((text) => el("span", {}, text))),
    el("div", { class: "plot" }, plot), el("span", { class: "faint" }, "step"), el("div", { class: "axis faint" }, ticks));
}

const stepsStyle = (first, count) => `left: ${(100 * first) / data.steps.count}%; width: ${(100 * count) / data.steps.count}%`;

// A span is [last step, count, median, total].
function stepTimeChart() {
  const { spans, slowdown } = data.steps;
  const sorted = spans.map(([, , median]) => median).sort((a, b) => a - b);
  // One checkpoint must not flatten all the rest.
  const top = 1.25 * Math.max(sorted[Math.floor(0.9 * (sorted.length - 1))], slowdown?.after ?? 0);
  const bars = spans.map(([last, count, median, total]) => {
    const slow = slowdown && last >= slowdown.first && last < slowdown.first + slowdown.steps;
    const name = count === 1 ? `step ${last}` : `steps ${last - count + 1}-${last}`;
    const paused = median > top || total > 2 * count * median;
    return el("i", {
      class: paused ? "idle" : slow ? "failed" : "waiting",
      title: `${name}: ${timeText(median)}${count > 1 ? ` each, and ${timeText(total)} in all` : ""}`,
      style: `${stepsStyle(last - count, count)}; bottom: 0; height: ${100 * Math.min(1, median / top)}%`,
    });
  });
  return [
    el("div", { class: "legend" }, el("span", {}, swatch("waiting"), "median time of a step"),
      slowdown && el("span", {}, swatch("failed"), "slowdown"), el("span", {}, swatch("idle"), "with a pause, as for a checkpoint")),
    stepChart([timeText(top), timeText(top / 2), "0"], bars),
  ];
}

// A column is [step, the lag of each row in thousandths of a step].
function lagMap() {
  const { lags, ranksPerRow } = data.steps;
  if (lags.length === 0) return note("The job was too short for its ranks' lags to be recorded.");
  const rows = Math.max(...lags.map(([, cells]) => cells.length));
  const most = Math.max(100, ...lags.flatMap(([, cells]) => cells));
  const inRow = grouped(ranks.filter((rank) => rank.number !== null), (rank) => Math.floor(rank.number / ranksPerRow));
  const cells = lags.flatMap(([step, lagOfRow], column) => {
    const from = lags[column - 1]?.[0] ?? 0;
    return lagOfRow.map((lag, index) => lag >= 5 && inRow.has(index) && el("i", {
      class: "blamed",
      title: `${ranksText(inRow.get(index))}, up to step ${step}: ${percentText(lag / 1000)} of a step late`,
      style: `${stepsStyle(from, step - from)}; top: ${(100 * index) / rows}%; height: ${100 / rows}%; opacity: ${lag / most}`,
      onclick: () => select(inRow.get(index)),
    }));
  });
  const labelled = rows <= 8 ? [...Array(rows).keys()] : [0, Math.floor(rows / 2), rows - 1];
  const chart = stepChart(labelled.map((index) => `rank ${index * ranksPerRow}`), cells);
  chart.classList.add(rows <= 8 ? "rows" : "tall");
  return [
    el("div", { class: "legend" }, el("span", {}, swatch("blamed"), `${percentText(most / 1000)} of a step later than a usual rank`),
      ranksPerRow > 1 && el("span", { class: "faint" }, `A row has the largest lag of ${ranksPerRow} ranks.`)),
    chart,
  ];
}

function timeSplit() {
  const { computing, waiting, stalled } = data.steps;
  const parts = [["running", "computing", computing], ["waiting", "waiting for peers", waiting], ["idle", "stalled or paused", stalled]];
  const total = computing + waiting + stalled;
  return [
    el("div", { class: "split" }, parts.map(([colour, , seconds]) => el("i", { class: colour, style: `flex-grow: ${seconds / total}` }))),
    el("div", { class: "legend" }, parts.map(([colour, name, seconds]) =>
      el("span", {}, swatch(colour), `${name}: ${percentText(seconds / total)}, ${timeText(seconds)}`))),
  ];
}

function stepsView() {
  if (!data.steps) return note("No training steps were found. That takes a watched job whose calls repeat.");
  return [
    el("p", {}, `${counted(data.steps.count, "step")}, with a median of ${timeText(data.steps.median)}.`),
    el("h3", {}, "Step time"), stepTimeChart(),
    el("h3", {}, "Lag by rank"), lagMap(),
    el("h3", {}, "Where the time went"), timeSplit(),
  ];
}
