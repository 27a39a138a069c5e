// Extensions detect their host from the process, so the worker takes the identity of the host's own command.

export interface Identity {
  /** The script that the host's command runs, which is `process.argv[1]` there. */
  entryPath: string;
  /** Null where the host leaves `process.title` unchanged. */
  title: string | null;
  /** The variables that the host's command sets at startup. */
  environment: Record<string, string>;
}

export function adoptIdentity({ entryPath, title, environment }: Identity): void {
  process.argv.splice(1, Infinity, entryPath);
  Reflect.set(Bun, "main", entryPath);
  if (title !== null) process.title = title;
  Object.assign(process.env, environment);
}
