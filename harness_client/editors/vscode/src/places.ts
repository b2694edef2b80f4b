// Where the daemon's socket is. The rules are those of harness_protocol/paths.py.
import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

export const RECORD = "socket-path";

export function stateFolder(setting: string): string {
  const chosen = setting || process.env.HARNESSD_HOME;
  const xdg = process.env.XDG_STATE_HOME ?? "";
  if (chosen) return resolve(chosen.replace(/^~(?=\/|$)/, homedir));
  if (process.platform === "darwin") return join(homedir(), "Library", "Application Support", "harnessd");
  return join(isAbsolute(xdg) ? xdg : join(homedir(), ".local", "state"), "harnessd");
}

/** The path that the daemon last listened on. `stamp` changes whenever one starts, since each writes it anew. */
export function recordedSocket(state: string): { path: string; stamp: string } | undefined {
  const record = join(state, RECORD);
  try {
    const { ino, mtimeNs } = statSync(record, { bigint: true });
    return { path: readFileSync(record, "utf8").replace(/\n+$/, ""), stamp: `${ino} ${mtimeNs}` };
  } catch {
    return undefined;
  }
}
