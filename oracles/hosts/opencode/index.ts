// A plugin for both versions of OpenCode, which skips a plugin that does not load without any message.
// It imports the plugins under test, and writes their errors to a file.
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";

interface LoadCheck {
  paths: string[];
  majorVersion: number;
  reportPath: string;
}

function resolveEntry(path: string): string {
  if (!statSync(path).isDirectory()) return path;
  const manifestPath = join(path, "package.json");
  const name = statSync(manifestPath, { throwIfNoEntry: false }) && require(manifestPath).name;
  for (const specifier of name ? [`${name}/server`, name] : []) {
    try {
      return Bun.resolveSync(specifier, path);
    } catch {
      // The package has no such export.
    }
  }
  return Bun.resolveSync(path, path);
}

async function findLoadError(path: string, majorVersion: number): Promise<string[]> {
  try {
    const exports = await import(resolveEntry(path));
    const entryPoints =
      majorVersion < 2
        ? [...Object.values(exports), exports.default?.server]
        : [exports.default?.setup, exports.default?.effect];
    const isPlugin = entryPoints.some((entryPoint) => typeof entryPoint === "function");
    return isPlugin ? [] : [`${path} exports no plugin for version ${majorVersion}`];
  } catch (error) {
    return [String(error)];
  }
}

const { paths, majorVersion, reportPath }: LoadCheck = JSON.parse(process.env.TURNCHECK_LOAD_CHECK ?? "{}");
const errors = await Promise.all(paths.map((path) => findLoadError(path, majorVersion)));
writeFileSync(reportPath, errors.flat().join("\n"));

export default { id: "turncheck-load-check", server: async () => ({}), setup: () => {} };
