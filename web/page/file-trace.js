// Follows each file through the events that create, rename and remove it, to tell what the run has
// left at each path. It is the best that a log can say; checkpoints know for certain.

/**
 * @typedef {object} Outcome What the run has done to a path, all in all.
 * @property {import("./checkpoints.js").Status | "written" | "temporary"} status `written` is added
 *   or modified: a rename's event does not say whether it has replaced a file.
 * @property {string} [from] The old path of what was renamed.
 */

/** A file or a directory. It stays the same object under each of its names. */
export class TracedFile {
  /** What is in a directory. `null` stands for a name that is known to be free. @type {Map<string, TracedFile | null> | undefined} */
  children;
  /** Whether it was made, written or renamed itself, and not only along with its directory. */
  isTouched = false;
  isWritten = false;
  /** Whether it was renamed to a path of which nothing was known. */
  mayHaveReplaced = false;
  /** Its last path. For a file that still exists, `outcomes` brings that up to date. */
  path;

  /** @param {string} path @param {string | null} origin Its path before the run, if it had one. */
  constructor(path, origin) {
    this.path = path;
    this.origin = origin;
  }
}

const CREATING_OPS = ["create", "mkdir", "link", "symlink"];

export class FileTrace {
  #root = new TracedFile("", "");
  /** @type {TracedFile[]} */
  #removed = [];
  /** @type {Map<string, Outcome> | undefined} */
  #outcomes;

  /** Takes an Allowed file event, and returns the file that it is about. @param {import("./log.js").LogEvent} event */
  add({ op = "", path, from }) {
    if (typeof path !== "string" || !path.startsWith("/")) return undefined;
    this.#outcomes = undefined;
    if (op === "rename" && typeof from === "string") return this.#rename(from, path);
    const { directory, siblings, name } = this.#place(path);
    const isNew = CREATING_OPS.includes(op);
    let file = siblings.get(name);
    if (!file) {
      if (file === null && !isNew && op !== "write") return undefined;
      file = new TracedFile(path, isNew || file === null ? null : originIn(directory, name));
      siblings.set(name, file);
    }
    if (isNew || op === "write") [file.isTouched, file.isWritten] = [true, true];
    if (op === "remove") {
      siblings.set(name, null);
      this.#remove(file, path);
    }
    return file;
  }

  /** What has become of each path that the run has changed. */
  outcomes() {
    this.#outcomes ??= this.#compare();
    return this.#outcomes;
  }

  /** @param {string} from @param {string} path */
  #rename(from, path) {
    const source = this.#place(from);
    const known = source.siblings.get(source.name);
    const origin = known === null ? null : originIn(source.directory, source.name);
    const file = known ?? new TracedFile(from, origin);
    source.siblings.set(source.name, null);
    const { directory, siblings, name } = this.#place(path);
    const replaced = siblings.get(name);
    if (replaced) this.#remove(replaced, path);
    file.mayHaveReplaced = replaced
      ? replaced.mayHaveReplaced
      : replaced === undefined && directory.origin !== null;
    file.isTouched = true;
    siblings.set(name, file);
    return file;
  }

  /** @param {TracedFile} file @param {string} path */
  #remove(file, path) {
    file.path = file.origin ?? path;
    this.#removed.push(file);
  }

  /** Finds the directory that holds a path, and adds those that no event has named. @param {string} path */
  #place(path) {
    const names = path.split("/").slice(1);
    const name = names.pop() ?? "";
    let directory = this.#root;
    for (const part of names) {
      directory.children ??= new Map();
      const known = directory.children.get(part);
      const next = known ?? new TracedFile("", known === null ? null : originIn(directory, part));
      directory.children.set(part, next);
      directory = next;
    }
    directory.children ??= new Map();
    return { directory, siblings: directory.children, name };
  }

  /** Compares the paths that are known to have existed before the run with those that exist now. */
  #compare() {
    /** @type {Map<string, TracedFile>} */
    const present = new Map();
    const waiting = [this.#root];
    for (let directory = waiting.pop(); directory; directory = waiting.pop()) {
      for (const [name, file] of directory.children ?? []) {
        if (!file) continue;
        file.path = `${directory.path}/${name}`;
        present.set(file.path, file);
        waiting.push(file);
      }
    }
    const origins = new Set([...present.values(), ...this.#removed].map((file) => file.origin));
    /** @type {Map<string, Outcome>} */
    const outcomes = new Map();
    for (const { path, origin, children } of this.#removed) {
      if (present.has(path) || (origin === null && origins.has(path))) continue;
      if (origin === null) outcomes.set(path, { status: "temporary" });
      else if (!children) outcomes.set(path, { status: "deleted" });
    }
    for (const [path, file] of present) {
      const { origin, children } = file;
      if (children ? !isListedDirectory(file) : origin === path && !file.isWritten) continue;
      if (origins.has(path)) {
        if (!children) outcomes.set(path, { status: "modified" });
        const hasLeft = origin !== null && !present.has(origin);
        if (hasLeft) outcomes.set(origin, { status: "deleted" });
      } else if (origin !== null && !present.has(origin)) {
        outcomes.set(path, { status: "renamed", from: origin });
      } else outcomes.set(path, { status: file.mayHaveReplaced ? "written" : "added" });
    }
    return outcomes;
  }
}

/** @param {TracedFile} directory @param {string} name */
const originIn = ({ origin }, name) => (origin === null ? null : `${origin}/${name}`);

/**
 * A new directory is listed only if nothing in it is. A renamed one always is, because it may hold
 * files that have no event.
 * @param {TracedFile} directory
 */
const isListedDirectory = ({ isTouched, origin, children }) =>
  isTouched && (origin !== null || ![...(children?.values() ?? [])].some(Boolean));
