// The list: its views, filters and order. Rows are built a batch at a time.

const BATCH = 100;
const EVERYTHING = { search: "", outcome: "", low: "", high: "" };
const VIEWS = [
  { name: "All episodes", rule: "no filter", filters: EVERYTHING, descending: true },
  mistakes("Confident failures", { outcome: "failure", low: "0.7" }, true),
  mistakes("Doubted successes", { outcome: "success", high: "0.3" }, false),
];
const byName = new Intl.Collator("en", { numeric: true }).compare;
const SORT_KEYS = {
  id: (episode) => episode.id,
  outcome: (episode) => episode.success,
  confidence: (episode) => episode.confidence,
  turns: (episode) => episode.turns.length,
};

const byId = (id) => document.getElementById(id);
const { title, notes, episodes } = JSON.parse(byId("data").textContent);
let order, matching, search;

function mistakes(name, filters, descending) {
  const rule = `confidence ${descending ? `${filters.low} or more` : `${filters.high} or less`}`;
  return { name, rule, filters: { ...EVERYTHING, ...filters }, descending };
}

function select({ search: words, outcome, low, high }) {
  const pattern = searchFor(words);
  const found = (...texts) => texts.some((text) => text && pattern.test(text));
  const mentions = ({ id, task, statement, note, turns }) =>
    found(id, task, statement, note) || turns.some((turn) => found(turn.reply, turn.observation));
  const inRange = ({ confidence }) =>
    confidence !== null && confidence >= Number(low || 0) && confidence <= Number(high || 1);
  return episodes.filter(
    (episode) =>
      (!outcome || outcomeOf(episode) === outcome) &&
      (!(low || high) || inRange(episode)) &&
      (!pattern || mentions(episode)),
  );
}

/** What has no value comes last in either direction. Ties keep the order given. */
function sorted(chosen, { key, descending }) {
  return chosen.sort((first, second) => {
    const [a, b] = [first, second].map(SORT_KEYS[key]);
    if (a === null || b === null) return (a === null) - (b === null);
    return (descending ? -1 : 1) * (key === "id" ? byName(a, b) : a - b);
  });
}

function show({ filters, descending }) {
  for (const [id, value] of Object.entries(filters)) byId(id).value = value;
  order = { key: "confidence", descending };
  update();
}

function update() {
  const ids = Object.keys(EVERYTHING);
  const filters = Object.fromEntries(ids.map((id) => [id, byId(id).value]));
  const view = VIEWS.find((view) => ids.every((id) => view.filters[id] === filters[id]));
  search = searchFor(filters.search);
  matching = sorted(select(filters), order);

  for (const each of VIEWS) each.button.setAttribute("aria-pressed", each === view);
  for (const sort of byId("sorts").children) {
    sort.setAttribute("aria-pressed", sort.value === order.key);
  }
  const direction = order.descending ? "descending" : "ascending";
  byId("sorts").dataset.direction = direction;
  const share = `${number(matching.length)} of ${counted(episodes.length, "episode")}`;
  byId("status").textContent = `${share}, by ${order.key}, ${direction}`;
  byId("empty").replaceChildren(...(matching.length ? [] : whyEmpty(view)));
  byId("episodes").replaceChildren();
  addBatch();
}

function addBatch() {
  const start = byId("episodes").childElementCount;
  const rows = matching.slice(start, start + BATCH).map((episode) => episodeRow(episode, search));
  byId("episodes").append(...rows);
  const left = matching.length - start - rows.length;
  byId("more").hidden = !left;
  byId("more").textContent = `Show ${Math.min(left, BATCH)} more (${number(left)} left)`;
  return rows;
}

function whyEmpty(view) {
  const say = (text) => element("p", "", text);
  const offer = (text, other) => {
    const take = () => {
      show(other);
      byId("episodes").querySelector("summary").focus();
    };
    return button("action", take, text);
  };
  if (!episodes.length) return [say("There are no episodes.")];
  if (!view) return [say("No episode passes these filters."), offer("Clear them", VIEWS[0])];
  if (episodes.every((episode) => episode.success === null)) {
    return [say("These episodes have no labels, so failures can't be told from successes.")];
  }
  const { outcome } = view.filters;
  const wider = { filters: { ...EVERYTHING, outcome }, descending: view.descending };
  const [nearest] = sorted(select(wider.filters), { key: "confidence", ...wider });
  if (!nearest) return [say(`No episode is labelled a ${outcome}.`)];
  const extreme = view.descending ? "highest" : "lowest";
  const text =
    nearest.confidence === null
      ? `No ${outcome} has a confidence.`
      : `No ${outcome} has ${view.rule}. The ${extreme} is ${decimal(nearest.confidence)}.`;
  return [say(text), offer(`Show every ${outcome}, ${extreme} confidence first`, wider)];
}

function describe() {
  byId("title").append(literal(title));
  document.title = byId("title").textContent;
  byId("notes").append(...notes.map((note) => element("li", "", literal(note))));
  const totals = [counted(episodes.length, "episode")];
  byId("outcome").add(new Option("Any", ""));
  for (const [outcome, { label }] of Object.entries(OUTCOMES)) {
    const count = select({ outcome }).length;
    const did = { failure: "failed", success: "succeeded", unlabelled: "unlabelled" }[outcome];
    byId("outcome").add(new Option(`${label} (${number(count)})`, outcome));
    if (count) totals.push(`${number(count)} ${did}`);
  }
  const unscored = episodes.filter((episode) => episode.confidence === null).length;
  if (unscored) totals.push(`${number(unscored)} without a confidence`);
  byId("totals").textContent = totals.join(" \u00b7 ");
}

function connect() {
  for (const view of VIEWS) {
    const count = element("span", "count", number(select(view.filters).length));
    const texts = [element("strong", "", view.name), count, element("span", "rule", view.rule)];
    view.button = button("", () => show(view), ...texts);
    byId("views").append(view.button);
  }
  for (const sort of byId("sorts").children) {
    sort.onclick = () => {
      const key = sort.value;
      const largestFirst = key === "confidence" || key === "turns";
      order = { key, descending: key === order.key ? !order.descending : largestFirst };
      update();
    };
  }
  byId("filters").oninput = update;
  byId("more").onclick = () => addBatch()[0].firstChild.focus();
}

describe();
connect();
show(VIEWS[0]);
