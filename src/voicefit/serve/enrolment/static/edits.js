// A text that remembers which take each of its characters came from, and the edits that change it.
//
// A piece is { text, marks }: two strings of one length, in which each mark names a take, or is TYPED.
// An edit is { at, removed, inserted }, with two pieces, so swapping those undoes it.

const TYPED = " ";
const [STOPS, CLOSERS] = [".!?…。！？", `"'”’)`];
const SENTENCE = new RegExp(`[^${STOPS}\\n]*(?:[${STOPS}]+[${CLOSERS}]*|\\n|$)`, "gu");
const ENDS_SENTENCE = new RegExp(`(?:[${STOPS}][${CLOSERS}]*|\\n)\\s*$`, "u");
const [HAS_STOP, LEADING_STOPS] = [new RegExp(`[${STOPS}]`, "u"), new RegExp(`^[${STOPS}]*`, "u")];
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}。、！？]/u;
const MOST_COMPARISONS = 4e6;

export const piece = (text, mark = TYPED) => ({ text, marks: mark.repeat(text.length) });
const cut = ({ text, marks }, start, end) => ({
  text: text.slice(start, end),
  marks: marks.slice(start, end),
});
const joined = (...pieces) => ({
  text: pieces.map((each) => each.text).join(""),
  marks: pieces.map((each) => each.marks).join(""),
});
const editOf = (whole, at, length, inserted) => ({ at, removed: cut(whole, at, at + length), inserted });

export const applied = (whole, { at, removed, inserted }) =>
  joined(cut(whole, 0, at), inserted, cut(whole, at + removed.text.length));
export const reversed = (edit) => ({ ...edit, removed: edit.inserted, inserted: edit.removed });
export const endOf = ({ at, inserted }) => at + inserted.text.length;
export const erasure = (whole) => editOf(whole, 0, whole.text.length, piece(""));

function positionsOf(whole, mark) {
  const positions = [];
  for (let at = whole.marks.indexOf(mark); at >= 0; at = whole.marks.indexOf(mark, at + 1))
    positions.push(at);
  return positions;
}

/** A take's own words, as they stand in the text now. */
export const wordsOf = (whole, mark) =>
  positionsOf(whole, mark)
    .map((at) => whole.text[at])
    .join("");

/** The one stretch in which two texts differ. The caret settles where a repeated letter was typed. */
function difference(before, after, caret) {
  let [start, tail] = [0, 0];
  const room = () => start + tail < Math.min(before.length, after.length);
  const tailMatches = () => room() && before.at(-1 - tail) === after.at(-1 - tail);
  while (tail < after.length - caret && tailMatches()) tail++;
  while (room() && before[start] === after[start]) start++;
  while (tailMatches()) tail++;
  // "Typed. " was put before "Two", and not "yped. T" inside it.
  const slides = () => start + tail === before.length && before[start - 1] === after.at(-1 - tail);
  while (after.length - tail !== caret && start && slides() && /\S/u.test(before[start - 1]))
    [start, tail] = [start - 1, tail + 1];
  return { at: start, length: before.length - tail - start, text: after.slice(start, after.length - tail) };
}

/** Where a take's words end; 0 if it has none. */
export const endOfTake = (whole, mark) => whole.marks.lastIndexOf(mark) + 1;

/** A take's words put in at `at`, with the spaces that they need. One between its own words is its own. */
export function insertion(whole, at, words, mark) {
  const needsSpace = (left = " ", right = " ") =>
    /\S/u.test(left) && /[^\s.,;:!?)]/u.test(right) && !UNSPACED.test(left + right);
  const space = (left, right, owner) => piece(needsSpace(left, right) ? " " : "", owner);
  const inserted = joined(
    space(whole.text[at - 1], words[0], whole.marks[at - 1] === mark ? mark : TYPED),
    piece(words, mark),
    space(words.at(-1), whole.text[at]),
  );
  return editOf(whole, at, 0, inserted);
}

/** The marks of a piece, leaving out its spaces unless it has nothing else. */
function ownersOf({ text, marks }) {
  const all = marks.split("");
  return [...new Set(text.trim() ? all.filter((_, at) => /\S/u.test(text[at])) : all)];
}

const sentencesOf = (text) => text.match(SENTENCE).filter(Boolean);

/** Typing that goes on past a take's last sentence is no longer what was said in it. */
function pastTheEnd(removed, text, mark) {
  const own = sentencesOf(text)
    .slice(0, Math.max(1, sentencesOf(removed).length))
    .join("")
    .replace(/\n$/u, "");
  return joined(piece(own, mark), piece(text.slice(own.length)));
}

/** For a paste over several takes: words that stay keep their take, and new ones get that of those they replace. */
function carriedOver(removed, text) {
  const [old, fresh] = [removed.text, text].map((each) => each.match(/[\p{L}\p{M}\p{N}']+|[^]/gu) ?? []);
  if (old.length * fresh.length > MOST_COMPARISONS) return piece(text);
  // common[i][j] is the most characters that old[i:] and fresh[j:] can share.
  const common = Array.from({ length: old.length + 1 }, () => new Uint32Array(fresh.length + 1));
  const matched = (i, j) => (old[i] === fresh[j] ? common[i + 1][j + 1] + old[i].length : 0);
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      common[i][j] = Math.max(matched(i, j), common[i + 1][j], common[i][j + 1]);
    }
  }
  let [i, j, at, marks, owner] = [0, 0, 0, "", removed.marks[0]];
  while (j < fresh.length) {
    const stays = i < old.length && old[i] === fresh[j] && matched(i, j) === common[i][j];
    const goes = !stays && i < old.length && common[i + 1][j] === common[i][j];
    if (stays || goes) [owner, at] = [removed.marks[at], at + old[i++].length];
    if (!goes) marks += owner.repeat(fresh[j++].length);
    if (stays && ENDS_SENTENCE.test(old[i - 1]) && removed.marks[at] !== owner) owner = TYPED;
  }
  return { text, marks };
}

/** The edit that gives `text`. What is typed inside a take, or in place of its words, belongs to that take.
 *
 * `open` is { at, mark } if the last edit changed a take and ended there. The edit's `mark` is its take's.
 */
export function typing(whole, text, caret, open) {
  const change = difference(whole.text, text, caret);
  if (HAS_STOP.test(change.text)) {
    // The full stop that seems to stay may now be that of an added sentence.
    const [stop] = whole.text.slice(change.at + change.length).match(LEADING_STOPS);
    [change.length, change.text] = [change.length + stop.length, change.text + stop];
  }
  const { at, length } = change;
  const removed = cut(whole, at, at + length);
  const owners = ownersOf(removed);
  if (owners.length > 1) return editOf(whole, at, length, carriedOver(removed, change.text));
  const [left = TYPED, right = TYPED] = [whole.marks[at - 1], whole.marks[at + length]];
  const afterSentence = ENDS_SENTENCE.test(whole.text.slice(Math.max(0, at - 8), at));
  let [mark] = owners;
  if (!mark && left === right && left !== TYPED) mark = left;
  if (!mark && open?.at === at && open.mark !== TYPED && !(afterSentence && left === open.mark))
    mark = open.mark;
  mark ??= !afterSentence && /^\S/u.test(change.text) ? left : TYPED;
  const inserted = right === mark ? piece(change.text, mark) : pastTheEnd(removed.text, change.text, mark);
  return { ...editOf(whole, at, length, inserted), mark: inserted.marks.at(-1) ?? mark };
}

/** The edit that makes a take's words `words`, and leaves the rest alone. `at` is their place if it has none. */
export function correction(whole, mark, words, caret, at) {
  const positions = positionsOf(whole, mark);
  if (!positions.length) return { ...insertion(whole, at, words, mark), mark };
  const change = difference(wordsOf(whole, mark), words, caret);
  const from = change.length || !change.at ? positions[change.at] : positions[change.at - 1] + 1;
  const to = change.length ? positions[change.at + change.length - 1] + 1 : from;
  let inserted = piece(change.text, mark);
  for (let index = from; index < to; index++) {
    if (whole.marks[index] !== mark) inserted = joined(inserted, cut(whole, index, index + 1));
  }
  return { ...editOf(whole, from, to - from, inserted), mark };
}

/** Two edits as one, if the second only goes on typing or erasing the same word. Otherwise null. */
export function merged(first, second) {
  const [grew, grows] = [first, second].map((edit) => !edit.removed.text);
  if (!first.typed || !second.typed) return null;
  if (grew && grows && second.at === endOf(first) && /\S$/u.test(first.inserted.text))
    return { ...second, at: first.at, inserted: joined(first.inserted, second.inserted) };
  const bothErase = !first.inserted.text && !second.inserted.text;
  if (bothErase && second.at + second.removed.text.length === first.at && /^\S/u.test(first.removed.text))
    return { ...second, removed: joined(second.removed, first.removed) };
  return null;
}
