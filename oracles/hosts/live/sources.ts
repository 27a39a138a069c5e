// Inspects an extension's own source files.
import { readFileSync } from "node:fs";
import { dirname } from "node:path";

const RELATIVE_IMPORT = /(?<=\b(?:from|import)\s*\(?["'])\.\.?\/[^"'\n]+/g;
const DYNAMIC_PACKAGE_IMPORT = /\bimport\(\s*["'](?:@[\w-]+\/(?:pi-|typebox)|typebox)/;

export interface SourceSummary {
  characterCount: number;
  /** Whether a file calls `import()` on a package that the host provides. */
  importsHostDynamically: boolean;
}

/** Summarize the files `entryPaths`, and those that they import by relative paths. */
export async function inspectSources(entryPaths: string[]): Promise<SourceSummary> {
  const summary = { characterCount: 0, importsHostDynamically: false };
  const paths = new Set(entryPaths);
  for (const path of paths) {
    const source = readFileSync(path, "utf8");
    summary.characterCount += source.length;
    summary.importsHostDynamically ||= DYNAMIC_PACKAGE_IMPORT.test(source);
    const results = (source.match(RELATIVE_IMPORT) ?? []).map((name) => Bun.resolve(name, dirname(path)));
    for (const result of await Promise.allSettled(results)) if (result.status === "fulfilled") paths.add(result.value);
  }
  return summary;
}
