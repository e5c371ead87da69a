// Searches the episodes for a text, and says where in each one it was found.

const CHARACTERS_BEFORE_MATCH = 30;
const CHARACTERS_AFTER_MATCH = 120;

/** Gives a pattern that finds exactly this text in any letter case, or null for no text. */
function searchPattern(text) {
  if (!text) return null;
  const escaped = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`(${escaped})`, "i");
}

/** Lists the texts of an episode that need no unpacking, each after the name of its place. */
function* listedTexts(episode) {
  yield ["Id", episode.id];
  yield ["Task", episode.task];
  yield ["Note", episode.note];
  yield ["Question", episode.question];
}

/** Lists the texts of a transcript in the order in which they are shown. */
function* transcriptTexts(transcript) {
  for (const message of transcript.opening ?? []) {
    // A prompt that every episode has would match them all.
    if (promptIsShared && isPartOfPrompt(message)) continue;
    yield [speakerOf(message), message.content];
  }
  for (const [index, turn] of transcript.turns.entries()) {
    const place = `Turn ${index + 1}`;
    yield [`${place}, Agent`, turn.reply];
    yield [`${place}, Output`, turn.observation];
    for (const message of turn.messages) {
      yield [`${place}, ${speakerOf(message)}`, message.content];
      yield [`${place}, tool`, message.name];
    }
  }
  yield ["Ending", transcript.ending];
  yield ["Request", transcript.statement];
}

/** Gives the place of the first match in these texts and the words around it, or undefined. */
function firstMatch(texts, pattern) {
  for (const [place, text] of texts) {
    const match = text && pattern.exec(text);
    if (!match) continue;
    const start = Math.max(match.index - CHARACTERS_BEFORE_MATCH, 0);
    const end = match.index + match[0].length + CHARACTERS_AFTER_MATCH;
    // The cuts may fall inside an emoji, whose remaining half is then dropped.
    const words = text.slice(start, end).replace(/^\p{Cs}|\p{Cs}$/gu, "");
    const excerpt = `${start ? "\u2026" : ""}${words}${end < text.length ? "\u2026" : ""}`;
    return { place, excerpt };
  }
}

/** Lets the browser handle typing. A timer would be far slower, above all in a hidden tab. */
function yieldToBrowser() {
  return new Promise((resume) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = resume;
    port2.postMessage(null);
  });
}

/** Maps each episode that holds the text to its first match. It stops once `isOutdated()`. */
async function findMatches(text, isOutdated) {
  const pattern = searchPattern(text);
  const matches = new Map();
  const packed = [];
  for (const episode of episodes) {
    const match = firstMatch(listedTexts(episode), pattern);
    if (match) matches.set(episode, match);
    else if (episode.pack !== undefined) packed.push(episode);
  }

  const packs = [...Map.groupBy(packed, (episode) => episode.pack)];
  for (const [done, [pack, members]] of packs.entries()) {
    byId("status").textContent = `Searching\u2026 ${Math.floor((100 * done) / packs.length)}%`;
    const transcripts = await unpack(pack);
    await yieldToBrowser();
    if (isOutdated()) break;
    for (const episode of members) {
      const match = firstMatch(transcriptTexts(transcripts[episode.place]), pattern);
      if (match) matches.set(episode, match);
    }
  }
  return matches;
}
