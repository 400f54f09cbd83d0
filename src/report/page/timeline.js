// In the order of InitStage.
const STAGES = ["nothing logged", "interface chosen", "network chosen", "rendezvous", "topology", "channels", "connecting", "complete"];
const COMPLETE = STAGES.length - 1;

// A rank's `stages` are pairs of a stage and the millisecond at which it was reached.
const lastStage = (rank) => rank.stages.at(-2) ?? 0;
const lastTime = (rank) => rank.stages.at(-1) ?? 0;

function spanText(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  const seconds = milliseconds / 1000;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 2 : 0)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(0)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function outcomeText(rank) {
  const stage = lastStage(rank);
  if (stage === 0) return rank.nccl || STAGES[0];
  if (data.untimed) return stage === COMPLETE ? "complete" : `got as far as ${STAGES[stage]}`;
  // Lines that were read at once, or stamped in the same second, show no duration.
  const took = lastTime(rank) - rank.stages[1];
  if (stage === COMPLETE) return took > 0 ? `complete after ${spanText(took)}` : "complete";
  return `${STAGES[stage]}, then no further for ${spanText(Math.max(0, data.now - lastTime(rank)))}`;
}

// The axis ends soon after the last stage was reached, or a long stall would squeeze the stages out of sight.
function timeAxis(logged) {
  const start = logged.reduce((least, rank) => Math.min(least, rank.stages[1]), Infinity);
  const length = Math.max(10, logged.reduce((most, rank) => Math.max(most, lastTime(rank)), start) - start) * 1.2;
  return {
    labels: [0, 0.25, 0.5, 0.75, 1].map((share) => spanText(share * length)),
    place: (stage, time) => (100 * (time - start)) / length,
  };
}

const stageAxis = () => ({ labels: ["no time stamps: stages are drawn with equal width"], place: (stage) => (100 * (stage - 1)) / COMPLETE });

function lane(rank, axis) {
  const bars = [];
  for (let i = 0; i < rank.stages.length; i += 2) {
    const [stage, time, nextStage, nextTime] = rank.stages.slice(i, i + 4);
    const left = axis.place(stage, time);
    const right = data.untimed ? axis.place(stage + 1) : nextStage ? axis.place(nextStage, nextTime) : 100;
    bars.push(el("i", { class: `stage${stage}`, title: STAGES[stage], style: `left: ${left}%; width: ${right - left}%` }));
  }
  return el("div", { class: "lane" }, ranksButton([rank]), el("div", { class: "track" }, bars),
    el("span", { class: rank.blamed ? "alarm" : "faint", title: outcomeText(rank) }, outcomeText(rank)));
}

function timelineView() {
  const logged = ranks.filter((rank) => rank.stages.length > 0);
  if (logged.length === 0) return note("No rank logged its init. NCCL_DEBUG=INFO shows it.");
  const axis = data.untimed ? stageAxis() : timeAxis(logged);
  const reached = grouped(ranks, lastStage);
  return [
    el("div", { class: "legend" }, STAGES.map((name, stage) => (stage > 0 || reached.has(0)) &&
      el("span", {}, stage > 0 && swatch(`stage${stage}`), name, reached.has(stage) && [": ", ranksButton(reached.get(stage))]))),
    el("div", { class: "lane faint" }, el("span"), el("div", { class: "axis" }, axis.labels.map((text) => el("span", {}, text))), el("span")),
    following(({ some }) => {
      const lateness = (rank) => (some.length > 16 && !data.untimed ? lastTime(rank) : 0);
      const sorted = [...some].sort((a, b) => b.blamed - a.blamed || lastStage(a) - lastStage(b) || lateness(b) - lateness(a));
      const list = el("div");
      return [list, paged(list, sorted, 16, (rank) => lane(rank, axis))];
    }),
  ];
}
