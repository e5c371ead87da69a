// One episode: its row in the list, and what the row opens to.

// A sign and a word repeat what the colour says.
const OUTCOMES = {
  failure: { label: "Failure", sign: "\u2715" },
  success: { label: "Success", sign: "\u2713" },
  unlabelled: { label: "Unlabelled", sign: "?" },
};
const PREVIEW = /^[^]{0,240}/u;
const MOST_TICKS = 10;

function outcomeOf({ success }) {
  return success === null ? "unlabelled" : success ? "success" : "failure";
}

function episodeRow(episode, search) {
  const outcome = outcomeOf(episode);
  const { sign, label } = OUTCOMES[outcome];
  const preview = episode.statement.match(PREVIEW)[0].replace(/\s+/g, " ");
  const heading = element("div", "heading", element("strong", "", literal(episode.id, search)));
  if (episode.note) heading.append(element("span", "note", literal(episode.note, search)));
  const summary = element(
    "summary",
    "row",
    element("div", "id", heading, element("div", "preview", literal(preview, search))),
    element("div", "outcome", `${sign} ${label}`),
    gauge(episode.confidence),
    element("div", "turns", counted(episode.turns.length, "turn")),
  );
  const row = element("details", outcome, summary);
  // On the click and not on the later "toggle", so that the row is never seen open and empty.
  summary.addEventListener("click", () => row.append(transcript(episode, search)), { once: true });
  return row;
}

function gauge(confidence) {
  const made = element("div", "confidence", element("span", "value", decimal(confidence)));
  if (confidence !== null) {
    const fill = element("span");
    fill.style.width = `${100 * confidence}%`;
    made.append(element("span", "bar", fill));
  }
  return made;
}

function transcript({ task, statement, turns }, search) {
  const label = element("span", "", "Task ", literal(task, search));
  const body = element("div", "transcript", passage(label, "statement", statement, search));
  if (turns.some((turn) => turn.confidence !== null)) body.append(chart(turns));
  if (!turns.length) body.append(element("p", "label", "This episode has no turns."));
  turns.forEach(({ reply, observation, error, confidence }, index) => {
    const heading = element("div", "heading", element("strong", "", `Turn ${index + 1}`));
    if (confidence !== null) {
      heading.append(element("span", "label", "confidence"), gauge(confidence));
    }
    const turn = element("section", "turn", heading, passage("Reply", "reply", reply, search));
    if (observation !== null || error) {
      const [name, kind] = error ? ["Observation: error", " error"] : ["Observation", ""];
      turn.append(passage(name, `observation${kind}`, observation ?? "", search));
    }
    body.append(turn);
  });
  return body;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Places are percentages, so the chart fits any width and its text keeps its size. */
function chart(turns) {
  const x = (index) => `${(100 * (index + 0.5)) / turns.length}%`;
  const y = (confidence) => `${100 * (1 - confidence)}%`;
  const plot = shape("svg", { role: "img", "aria-label": "Confidence by turn" });
  for (const level of [0, 0.5, 1]) {
    plot.append(
      shape("line", { class: "grid", x2: "100%", y1: y(level), y2: y(level) }),
      shape("text", { class: "level", x: -8, y: y(level), dy: 4 }, level),
    );
  }
  const step = Math.ceil(turns.length / MOST_TICKS);
  turns.forEach(({ confidence, error }, index) => {
    if (index % step === 0) plot.append(shape("text", { x: x(index), y: y(0), dy: 18 }, index + 1));
    if (confidence === null) return;
    const [cx, cy] = [x(index), y(confidence)];
    const next = turns[index + 1]?.confidence ?? null;
    if (next !== null) plot.append(shape("line", { x1: cx, y1: cy, x2: x(index + 1), y2: y(next) }));
    const tip = shape("title", {}, `Turn ${index + 1}: ${decimal(confidence)}`);
    plot.append(shape("circle", { class: error ? "hollow" : "", cx, cy, r: step > 4 ? 2 : 4 }, tip));
  });
  const errs = turns.some((turn) => turn.error && turn.confidence !== null);
  const legend = errs ? ". Hollow: the action then gave an error." : "";
  const caption = `Confidence after each turn's action, before it runs${legend}`;
  return element("figure", "", element("figcaption", "label", caption), plot);
}
