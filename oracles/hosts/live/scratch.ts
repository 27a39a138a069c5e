// The working directory and the home of a conversation.
//
// Windows cannot delete a file that is open. The host's own files then stay, and the extension's SQLite connections
// are closed. If any other file stays, the next conversation needs a new process.
import { cpSync, existsSync, lstatSync, readdirSync, rmdirSync, rmSync, unlinkSync } from "node:fs";
import { join, relative, resolve, sep } from "node:path";
import { SqliteConnections } from "./sqlite-connections.ts";

const IS_WINDOWS = process.platform === "win32";
/** A killed child process or a virus scanner keeps a file open briefly. */
const REMOVAL_RETRY_DELAYS_MS = [10, 50, 200, 500];

/** The scratch directories cannot be reset until this process has exited. */
export class LockedFileError extends Error {}

export class ScratchDirectories {
  private hasSnapshot: boolean;
  private readonly hostFileGlobs: Bun.Glob[];
  /** The files that were open before this process loaded an extension, and so are the host's. */
  private startupFiles: string[] | undefined;
  private connections: SqliteConnections | undefined;

  /**
   * `directories` is the working directory and the home. `homeTemplate` is the value of `--home`. `hostFiles` has the
   * patterns, relative to the home, of the files that the host keeps open.
   */
  constructor(
    private readonly directories: [string, string],
    private readonly homeTemplate: string | null,
    hostFiles: string[] = [],
  ) {
    // A worker that replaces another one reuses its snapshot.
    this.hasSnapshot = existsSync(this.getSnapshotPath(directories.length - 1));
    this.hostFileGlobs = hostFiles.map((pattern) => new Bun.Glob(pattern));
  }

  /** Whether the extension has used a connection that `reset` closed, which invalidates that conversation. */
  get wasClosedConnectionUsed(): boolean {
    return this.connections?.wasUsedAfterClose ?? false;
  }

  /** From now on, make `reset` close the SQLite connections that would prevent a deletion. */
  trackConnections(): void {
    const isInScratch = (path: string): boolean => this.directories.some((parent) => path.startsWith(parent + sep));
    // An in-memory database has no file.
    const isTracked = (name: string): boolean =>
      !["", ":memory:"].includes(name) && isInScratch(resolve(name)) && !this.isHostFile(resolve(name));
    if (IS_WINDOWS) this.connections = new SqliteConnections(isTracked);
  }

  private getSnapshotPath(index: number): string {
    return join(this.directories[1], "..", "temp", "snapshot", String(index));
  }

  private isHostFile(path: string): boolean {
    const relativePath = relative(this.directories[1], path).replaceAll(sep, "/");
    return this.startupFiles?.includes(path) || this.hostFileGlobs.some((glob) => glob.match(relativePath));
  }

  /** Save what the extension's first start created, so that a database is migrated once and not per conversation. */
  saveSnapshot(): void {
    if (this.hasSnapshot) return;
    for (const [index, directory] of this.directories.entries()) {
      copyTree(directory, this.getSnapshotPath(index), (path) => this.isHostFile(path));
    }
    this.hasSnapshot = true;
  }

  /** Empty both directories. Then restore the snapshot unless `isFirstStart`, and add the template's missing files. */
  reset(isFirstStart: boolean): void {
    this.emptyDirectories();
    for (const [index, directory] of this.directories.entries()) {
      if (this.hasSnapshot && !isFirstStart) copyTree(this.getSnapshotPath(index), directory);
    }
    if (this.homeTemplate) copyTree(this.homeTemplate, this.directories[1]);
  }

  private emptyDirectories(): void {
    const removeFiles = (): string[] =>
      this.directories.flatMap(removeChildren).filter((path) => !this.isHostFile(path));
    this.connections?.closeAll();
    let lockedPaths = removeFiles();
    for (const delay of REMOVAL_RETRY_DELAYS_MS) {
      if (lockedPaths.length === 0) break;
      // A finalizer closes the handles that nothing refers to.
      Bun.gc(true);
      Bun.sleepSync(delay);
      lockedPaths = removeFiles();
    }
    if (this.startupFiles && lockedPaths.length > 0) throw new LockedFileError(`${lockedPaths[0]} is still open`);
    this.startupFiles ??= lockedPaths;
  }
}

/** Remove the content of `directory`, and return the paths that Windows refuses to remove. */
function removeChildren(directory: string): string[] {
  return readdirSync(directory).flatMap((name) => {
    const path = join(directory, name);
    if (!IS_WINDOWS) {
      rmSync(path, { recursive: true, force: true, maxRetries: 2 });
      return [];
    }
    try {
      // A junction is no directory for `lstat`, so its target stays.
      const isDirectory = lstatSync(path).isDirectory();
      const lockedPaths = isDirectory ? removeChildren(path) : [];
      if (lockedPaths.length > 0) return lockedPaths;
      (isDirectory ? rmdirSync : unlinkSync)(path);
      // On a file system without POSIX semantics, an open file keeps its name until it is closed.
      return lstatSync(path, { throwIfNoEntry: false }) ? [path] : [];
    } catch (error) {
      return (error as NodeJS.ErrnoException).code === "ENOENT" ? [] : [path];
    }
  });
}

function copyTree(source: string, destination: string, isExcluded = (_path: string): boolean => false): void {
  // Sockets and pipes cannot be copied.
  const filter = (path: string): boolean => {
    const status = isExcluded(path) ? undefined : lstatSync(path, { throwIfNoEntry: false });
    return status !== undefined && (status.isFile() || status.isDirectory() || status.isSymbolicLink());
  };
  cpSync(source, destination, { recursive: true, force: false, verbatimSymlinks: true, filter });
}
