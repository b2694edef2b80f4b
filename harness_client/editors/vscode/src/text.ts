// Whatever came from an agent, a check or a file passes through here before it is shown.

const SEQUENCES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\)?/g;
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

/** Without escape sequences, or control characters other than tab and newline. */
export function safe(text: string): string {
  return text.replace(SEQUENCES, "").replace(/\r+\n?/g, "\n").replace(CONTROLS, "");
}

/** With control characters spelled out, for text under review, of which nothing may be hidden. */
export function visible(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(CONTROLS, (control) => {
    const code = control.charCodeAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code}`;
  });
}

/** One line of at most `most` characters. */
export function line(text: string, most = 200): string {
  const characters = [...safe(text.slice(0, 10 * most)).replace(/\s+/g, " ").trim()];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : characters.join("");
}

/** A line for the editor's own widgets. A zero-width space keeps `$(icon)` and `[text](command:…)` as text. */
export function label(text: string, most = 200): string {
  return line(text, most).replace(/([$\]])\(/g, "$1\u200b(");
}
