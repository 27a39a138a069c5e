// OMP appends `?mtime=N`, with a new N per load, to an extension's paths and imports. Up to version 18 it then parses
// the changed text again, which takes over a second for a large bundle. A real host loads an extension once, but
// turncheck does so per conversation. It evicts the modules itself, so one N serves, and OMP's parse cache hits.

const LOAD_TAG = /\?mtime=\d+$/;

export function pinLoadTag(entryPaths: string[]): void {
  for (const entryPath of entryPaths) {
    const filter = new RegExp(`^${RegExp.escape(entryPath)}${LOAD_TAG.source}`);
    Bun.plugin({
      name: `turncheck:load-tag:${entryPath}`,
      setup(builder) {
        builder.onResolve({ filter }, ({ path }) => ({ path: path.replace(LOAD_TAG, "?mtime=1") }));
      },
    });
  }
}
