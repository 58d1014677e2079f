// The end of a task's output, as lines of plain text.

/** Of each stream, so that a busy one does not push out the other. */
const LINES_KEPT = 2000;
const LONGEST_LINE = 8000;
const TERMINAL_ESCAPES = /\x1b(\[[0-?]*[ -/]*([@-~]|$)|\][^\x07\x1b]*(\x07|\x1b\\|$)|[ -/]*[0-~]|$)/g;
const CONTROLS = /[\x00-\x08\x0b-\x1f]/g;
const CONTROL_PICTURES = 0x2400;

/** A carriage return starts the line anew, as a progress bar means it to. */
const lastVersion = (raw) => raw.slice(raw.replace(/(?<!\r)\r+$/, "").lastIndexOf("\r") + 1);

function readable(raw) {
  return raw
    .replace(TERMINAL_ESCAPES, "")
    .replaceAll("\r", "")
    .replace(CONTROLS, (control) => String.fromCharCode(CONTROL_PICTURES + control.charCodeAt(0)));
}

export class LogLines {
  /** Each is `{serial, kind, text}`. The kind is "stdout", "stderr" or "remark". */
  lines = [];
  /** Whether lines have been dropped from the start. */
  shortened = false;
  /** It changes whenever the lines do. */
  version = 0;
  #serials = 0;
  /** For each stream, the line that has yet to end. */
  #open = {};

  append(stream, text) {
    if (!text) return;
    const pieces = text.split("\n");
    pieces.forEach((piece, place) => {
      const ends = place < pieces.length - 1;
      if (ends || piece) this.#extend((this.#open[stream] ??= this.#add(stream)), piece);
      if (ends) this.#open[stream] = null;
    });
    this.#trim();
  }

  /** A line of the page's own, such as one that says what is missing. */
  remark(text) {
    this.#open = {};
    this.#add("remark").text = text;
    this.#trim();
  }

  #add(kind) {
    this.lines.push({ serial: (this.#serials += 1), kind, raw: "", text: "" });
    return this.lines.at(-1);
  }

  #extend(line, piece) {
    const raw = lastVersion(line.raw + piece);
    line.raw = raw.length > LONGEST_LINE ? `…${raw.slice(-LONGEST_LINE)}` : raw;
    line.text = readable(line.raw);
  }

  #trim() {
    const seen = { stdout: 0, stderr: 0 };
    const stays = ({ kind }) => (kind === "remark" ? Math.max(seen.stdout, seen.stderr) : (seen[kind] += 1)) <= LINES_KEPT;
    const kept = this.lines.toReversed().filter(stays).reverse();
    this.shortened ||= kept.length < this.lines.length;
    this.lines = kept;
    this.version += 1;
  }
}
