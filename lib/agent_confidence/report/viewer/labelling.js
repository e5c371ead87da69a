// The keys and buttons with which the reader labels episodes. `labels.js` keeps the labels.

const NOT_STORED =
  "This browser or notebook does not let the page store labels. Export them before you leave it.";

/** The episode that the keys label. It is undefined until that episode is on the screen. */
let episodeInView;

/** Each change of a label since the page was opened, as `{episode, earlierLabel}`. */
const undoStack = [];
let lastChange = "";

/** Gives or, if `success` is null, removes the reader's label. */
function changeLabel(episode, success) {
  const earlierLabel = ownLabels.get(episode.key);
  undoStack.push({ episode, earlierLabel });
  // Correcting a label does not change how its episode was drawn.
  const wasDrawnAtRandom = state.sort === "random" || earlierLabel?.source === "random";
  const source = wasDrawnAtRandom ? "random" : "chosen";
  storeLabel(episode, success === null ? undefined : { success, source });
  lastChange = `${episode.id}: ${outcomeOf(episode)}.`;
  listIsStale = true;
}

/** In the two orders for labelling, this passes over the episodes that have a label. */
function episodeAfter(episode) {
  const later = listedEpisodes.slice(listedEpisodes.indexOf(episode) + 1);
  if (!Object.hasOwn(LABELLING_ORDERS, state.sort)) return later[0];
  return later.find((candidate) => !isLabelled(candidate));
}

async function labelAndMoveOn(success) {
  const episode = episodeInView;
  if (!episode) return;
  episodeInView = undefined;
  changeLabel(episode, success);
  await listIsReady;
  if (state.episode === episode.key) navigate({ episode: episodeAfter(episode)?.key ?? "" });
}

/** Follows the "Next" or "Previous" link. Those links appear only after any search has ended. */
async function openNeighbour(name) {
  const episode = episodeInView;
  if (!episode) return;
  await listIsReady;
  if (episodeInView === episode) document.querySelector(`[data-control="${name}"]`)?.click();
}

/** Takes back the last change of a label, and opens that episode again. */
function undo() {
  if (!undoStack.length) return;
  const { episode, earlierLabel } = undoStack.pop();
  storeLabel(episode, earlierLabel);
  lastChange = "Undone.";
  listIsStale = true;
  navigate({ episode: episode.key });
}

/** Gives the buttons of an episode. In one of two columns, they label it without moving on. */
function labelButtons(episode, column) {
  const labelAndStay = (success) => {
    changeLabel(episode, success);
    followAddress();
  };
  const label = column ? labelAndStay : labelAndMoveOn;
  const key = (letter) => (column ? "" : element("kbd", "", letter));
  const buttons = [
    button("action success", () => label(true), "\u2713 Success", key("S")),
    button("action failure", () => label(false), "\u2715 Failure", key("F")),
  ];
  if (ownLabels.has(episode.key)) {
    buttons.push(button("action", () => labelAndStay(null), "Remove my label"));
  }
  return buttons.map((each, index) => named(`label ${column} ${index}`, each));
}

function labellingBar(episode) {
  const bar = element("div", "controls", ...labelButtons(episode));
  if (undoStack.length) {
    bar.append(named("undo", button("action", undo, "Undo", element("kbd", "", "U"))));
  }
  const sentences = [lastChange];
  if (ownLabels.size) sentences.push(`You have labelled ${formatCount(ownLabels.size)}.`);
  if (ownLabels.size && !labelsAreStored) sentences.push(NOT_STORED);
  const progress = element("span", "progress", textNodes(sentences.join(" ").trim()));
  progress.role = "status";
  bar.append(progress);
  return bar;
}

function onKeyDown(event) {
  const isTyping = event.target.matches("input, select");
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  // A key that is held down must not label episodes that nobody has read.
  if (isTyping || hasModifier || event.repeat) return;
  const actions = {
    s: () => labelAndMoveOn(true),
    f: () => labelAndMoveOn(false),
    u: undo,
    j: () => openNeighbour("Next"),
    k: () => openNeighbour("Previous"),
    escape: () => state.episode && navigate({ episode: "" }),
  };
  actions[event.key.toLowerCase()]?.();
}

/** Opens the first episode that has no label, in one of the `LABELLING_ORDERS`. */
async function startLabelling(order) {
  navigate({ ...NO_FILTERS, sort: order });
  await listIsReady;
  const first = listedEpisodes.find((episode) => !isLabelled(episode));
  if (first) navigate({ episode: first.key });
}

function describeSample(sample, labelled) {
  if (sample.length === episodes.length) {
    return "Every episode has a label, so all the labels may be used for an estimate.";
  }
  const sentences = [];
  if (sample.length) {
    const failures = sample.filter((episode) => !episode.success).length;
    sentences.push(
      `Random sample: ${countOf(sample.length, "episode")}, of which ${formatCount(failures)} failed.`,
    );
  }
  sentences.push(
    "Only labels in the random sample give an honest estimate of a success rate or of a probe's",
    "accuracy. Use the others for fitting.",
  );
  const drawnAtRandom = labelled.filter((episode) => sourceOfLabel(episode) === "random");
  const sampled = new Set(sample);
  if (drawnAtRandom.some((episode) => !sampled.has(episode))) {
    sentences.push("The sample ends at an episode that was skipped. Label that one to extend it.");
  }
  return sentences.join(" ");
}

/** Updates the part of the list's page from which labelling starts and labels are exported. */
function updateLabellingPanel() {
  const labelled = episodes.filter(isLabelled);
  const sample = randomSample();
  const isComplete = labelled.length === episodes.length;
  byId("labelling").hidden = isComplete && !ownLabels.size;
  byId("label-useful").hidden = isComplete;
  byId("label-random").hidden = isComplete;
  byId("export-all").hidden = !labelled.length;
  byId("export-all").textContent = `Export ${countOf(labelled.length, "label")}`;
  byId("export-sample").hidden = !sample.length || isComplete;
  byId("sample").textContent = describeSample(sample, labelled);
  byId("storage").textContent = labelsAreStored ? "" : NOT_STORED;
}

function setUpLabelling() {
  byId("label-useful").onclick = () => startLabelling("useful");
  byId("label-random").onclick = () => startLabelling("random");
  byId("export-all").onclick = () => downloadLabels(episodes.filter(isLabelled), "labels.csv");
  byId("export-sample").onclick = () => downloadLabels(randomSample(), "random-sample.csv");
  addEventListener("keydown", onKeyDown);
  addEventListener("storage", (event) => {
    if (event.key !== STORAGE_KEY) return;
    loadLabels();
    listIsStale = true;
    if (!state.episode) followAddress();
  });
}
