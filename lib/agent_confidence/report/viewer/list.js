// The list of episodes, with its filters and its order. Rows are built a batch at a time, so that
// a page of many thousand episodes opens quickly.

const ROWS_PER_BATCH = 100;
const NO_FILTERS = { search: "", outcome: "", low: "", high: "" };

/** The buttons above the list. Each sets the filters and the order. */
const SHORTCUTS = [
  { name: "All episodes", rule: "no filter", filters: NO_FILTERS },
  {
    name: "Confident failures",
    rule: "confidence 0.7 or more",
    filters: { ...NO_FILTERS, outcome: "failure", low: "0.7" },
    order: "descending",
  },
  {
    name: "Quiet failures",
    rule: "no output is an error",
    filters: { ...NO_FILTERS, outcome: "quiet" },
  },
  {
    name: "Doubted successes",
    rule: "confidence 0.3 or less",
    filters: { ...NO_FILTERS, outcome: "success", high: "0.3" },
    order: "ascending",
  },
];

/** The field of an episode by which each value of `sort` orders the list. */
const SORT_FIELDS = {
  id: "id",
  outcome: "success",
  confidence: "confidence",
  turns: "turns",
  useful: "useful",
  random: "random",
};

/** These two orders are computed by `orders.py`, and have only one direction. */
const LABELLING_ORDERS = { useful: "the most useful to label first", random: "in random order" };

const compareIds = new Intl.Collator("en", { numeric: true }).compare;

/** The episodes that pass the filters, in order, whether or not their rows are built yet. */
let listedEpisodes = [];

// The last search is kept, so that a new label, filter or order shows at once.
let searchedText = "";
let matchByEpisode = new Map();

/** Gives the episodes that pass every filter except the search. */
function filterEpisodes({ outcome, low, high }) {
  const hasOutcome = (episode) => {
    if (outcome === "quiet") return episode.success === false && episode.quiet;
    return !outcome || outcomeOf(episode) === outcome;
  };
  const isInRange = ({ confidence }) => {
    if (!low && !high) return true;
    return confidence !== null && confidence >= Number(low || 0) && confidence <= Number(high || 1);
  };
  return episodes.filter((episode) => hasOutcome(episode) && isInRange(episode));
}

/** Missing values come last in either direction, and ties keep the order of the page. */
function sortEpisodes(chosen, sort, order) {
  const field = SORT_FIELDS[sort];
  const isDescending = order === "descending" && !Object.hasOwn(LABELLING_ORDERS, sort);
  return chosen.toSorted((first, second) => {
    const [a, b] = [first[field], second[field]];
    if (a === null || b === null) return (a === null) - (b === null);
    const difference = sort === "id" ? compareIds(a, b) : a - b;
    return isDescending ? -difference : difference;
  });
}

function applyShortcut({ filters, order = DEFAULT_STATE.order }) {
  navigate({ ...filters, sort: DEFAULT_STATE.sort, order });
}

function activeShortcut() {
  const names = Object.keys(NO_FILTERS);
  return SHORTCUTS.find(({ filters }) => names.every((name) => filters[name] === state[name]));
}

/** Builds the list with at least `minRows` rows, unless `isOutdated()` after a search. */
async function buildList(minRows, isOutdated) {
  const { search, sort, order } = state;
  updateControls();
  updateCounts();
  updateLabellingPanel();
  if (search !== searchedText) {
    const matches = search ? await findMatches(search, isOutdated) : new Map();
    if (isOutdated()) return;
    searchedText = search;
    matchByEpisode = matches;
  }
  const chosen = filterEpisodes(state).filter((episode) => !search || matchByEpisode.has(episode));
  listedEpisodes = sortEpisodes(chosen, sort, order);

  const share = `${formatCount(chosen.length)} of ${countOf(episodes.length, "episode")}`;
  byId("status").textContent = `${share}, ${LABELLING_ORDERS[sort] ?? `by ${sort}, ${order}`}`;
  byId("empty").replaceChildren(...(chosen.length ? [] : explainEmptyList()));
  byId("episodes").replaceChildren();
  addRows(Math.max(minRows, ROWS_PER_BATCH));
}

/** Builds up to `count` more rows, and gives them. */
function addRows(count) {
  const start = byId("episodes").childElementCount;
  const pattern = searchPattern(state.search);
  const rows = listedEpisodes.slice(start, start + count).map((episode) => {
    const cells = summaryCells(episode, pattern, matchByEpisode.get(episode));
    return link({ episode: episode.key }, `row ${outcomeOf(episode)}`, ...cells);
  });
  for (const row of rows) byId("episodes").append(row);
  const left = listedEpisodes.length - start - rows.length;
  byId("more").hidden = !left;
  byId("more").textContent = `Show ${Math.min(left, ROWS_PER_BATCH)} more (${formatCount(left)} left)`;
  return rows;
}

/** Focuses an episode's row. If it is no longer listed, the row now at `formerPlace` stands in. */
function focusRow(episode, formerPlace) {
  let place = listedEpisodes.indexOf(episode);
  if (place === -1) place = Math.min(Math.max(formerPlace, 0), listedEpisodes.length - 1);
  const missingRows = place + 1 - byId("episodes").childElementCount;
  if (missingRows > 0) addRows(missingRows);
  const target = byId("episodes").children[place] ?? byId("search");
  target.focus();
}

/** Gives the elements that say why no episode is listed, and what to try instead. */
function explainEmptyList() {
  const sentence = (text) => element("p", "", text);
  const offer = (text, shortcut) => {
    const accept = () => {
      applyShortcut(shortcut);
      byId("episodes").querySelector("a").focus();
    };
    return button("action", accept, text);
  };
  const shortcut = activeShortcut();
  if (!episodes.length) return [sentence("There are no episodes.")];
  if (!shortcut) return [sentence("No episode passes these filters."), offer("Clear them", SHORTCUTS[0])];
  if (!episodes.some(isLabelled)) {
    return [sentence("These episodes have no labels, so failures can't be told from successes.")];
  }
  const { outcome } = shortcut.filters;
  if (outcome === "quiet") return [sentence("No episode fails without an error.")];

  const wider = { filters: { ...NO_FILTERS, outcome }, order: shortcut.order };
  const [nearest] = sortEpisodes(filterEpisodes(wider.filters), "confidence", wider.order);
  if (!nearest) return [sentence(`No episode is labelled a ${outcome}.`)];
  const extreme = wider.order === "descending" ? "highest" : "lowest";
  const reason =
    nearest.confidence === null
      ? `No ${outcome} has a confidence.`
      : `No ${outcome} has ${shortcut.rule}. The ${extreme} is ${formatConfidence(nearest.confidence)}.`;
  return [sentence(reason), offer(`Show every ${outcome}, ${extreme} confidence first`, wider)];
}

/** Makes the controls show the filters and the order that the address holds. */
function updateControls() {
  for (const name of Object.keys(NO_FILTERS)) {
    if (byId(name).value !== state[name]) byId(name).value = state[name];
  }
  const active = activeShortcut();
  for (const shortcut of SHORTCUTS) shortcut.button.ariaPressed = shortcut === active;
  for (const heading of byId("sorts").children) heading.ariaPressed = heading.value === state.sort;
  byId("sorts").dataset.direction = state.order;
}

/** Counts the episodes of each kind. The counts change as the reader labels them. */
function updateCounts() {
  const totals = [countOf(episodes.length, "episode")];
  for (const option of byId("outcome").querySelectorAll("[data-name]")) {
    const count = filterEpisodes({ outcome: option.value }).length;
    option.textContent = `${option.dataset.name} (${formatCount(count)})`;
    const outcome = OUTCOMES[option.value];
    if (count && outcome) totals.push(`${formatCount(count)} ${outcome.inTotals}`);
  }
  const unscored = episodes.filter((episode) => episode.confidence === null).length;
  if (unscored && hasConfidences) totals.push(`${formatCount(unscored)} without a confidence`);
  if (!calibrated) totals.push("not calibrated");
  byId("totals").textContent = totals.join(" \u00b7 ");
  for (const { button, filters } of SHORTCUTS) {
    const isUnknown = filters.outcome && episodes.length && !episodes.some(isLabelled);
    const count = formatCount(filterEpisodes(filters).length);
    button.querySelector(".count").textContent = isUnknown ? "?" : count;
  }
}

function setUpList() {
  document.body.classList.toggle("no-confidences", !hasConfidences);
  byId("title").append(textNodes(title));
  byId("notes").append(...notes.map((note) => element("li", "", textNodes(note))));
  for (const shortcut of SHORTCUTS) {
    const { name, rule, filters } = shortcut;
    const texts = [element("strong", "", name), element("span", "count"), element("span", "rule", rule)];
    const className = filters.low || filters.high ? "needs-confidence" : "";
    shortcut.button = button(className, () => applyShortcut(shortcut), ...texts);
    byId("shortcuts").append(shortcut.button);
  }
  for (const heading of byId("sorts").children) {
    const sort = heading.value;
    heading.onclick = () => {
      const startsDescending = sort === "confidence" || sort === "turns";
      const isDescending = sort === state.sort ? state.order !== "descending" : startsDescending;
      navigate({ sort, order: isDescending ? "descending" : "ascending" });
    };
  }
  byId("filters").oninput = ({ target }) => navigate({ [target.id]: target.value });
  byId("more").onclick = () => addRows(ROWS_PER_BATCH)[0].focus();
}
