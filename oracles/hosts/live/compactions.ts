// Records the compactions of a conversation, so that those of two runs can be compared.
import type { Json } from "../host.ts";

interface Compaction {
  /** The number of steps that were executed before it. */
  step: number;
  summary: string;
  /** The number of messages that follow the summary. */
  keptCount: number;
  /** Whether the host started it, at its threshold or after an overflow. */
  isAutomatic: boolean;
  /** Whether an extension supplied the summary. */
  isByExtension: boolean;
}

export class Compactions {
  readonly entries: Compaction[] = [];
  private isAutomatic = false;

  /** Process a session event of `type`. OMP reports the start of only an automatic compaction. */
  observeEvent(type: string, reason?: string): void {
    if (type.endsWith("compaction_start")) this.isAutomatic = reason !== "manual";
    if (type.endsWith("compaction_end")) this.isAutomatic = false;
  }

  /** Record the `session_compact` event `event`. `branch` has the session entries of the current branch. */
  addCompaction(event: Json, branch: Json[], step: number): void {
    const { summary, firstKeptEntryId } = event.compactionEntry;
    const start = branch.findIndex(({ id }) => id === firstKeptEntryId);
    const keptCount = start < 0 ? 0 : branch.slice(start).filter(({ type }) => type.endsWith("message")).length;
    const isByExtension = Boolean(event.fromExtension);
    this.entries.push({ step, summary, keptCount, isAutomatic: this.isAutomatic, isByExtension });
  }
}
