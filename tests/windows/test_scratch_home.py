"""An extension that leaves a file open is not blamed for it, and its state does not reach the next conversation."""

from pathlib import Path

import pytest

from turncheck.oracles.verdicts import Pass

from ..evaluation import build_case, open_evaluator

# It logs its process id for each request, and fails if its database has a request of an earlier conversation.
EXTENSION = """
import { Database } from "bun:sqlite";
import { DatabaseSync } from "node:sqlite";
import { appendFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

export default function (pi) {
  const path = join(homedir(), "state.db");
  const database = CONNECTION;
  (globalThis.connections ??= []).push(database);
  database.exec("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS requests (pid)");
  const insert = database.prepare("INSERT INTO requests VALUES (?) RETURNING rowid AS count");
  pi.on("context", () => {
    appendFileSync(join(import.meta.dir, "pids.txt"), `${process.pid}\\n`);
    if (insert.all(process.pid)[0].count > 1) throw new Error("state of an earlier conversation");
  });
}
"""


@pytest.mark.parametrize(
    ("oracle", "connection", "process_count"),
    [
        pytest.param("pi", "new Database(path)", 1, id="closed-pi"),
        pytest.param("omp", "new Database(path)", 1, id="closed-omp"),
        pytest.param("pi", "(globalThis.cached ??= new Database(path))", 3, id="cached-pi"),
        pytest.param("omp", "new DatabaseSync(path)", 3, id="untracked-omp"),
    ],
)
def test_each_conversation_starts_with_an_empty_database(write_file, oracle, connection, process_count):
    extension = write_file("extension.ts", EXTENSION.replace("CONNECTION", connection))
    with open_evaluator(str(extension), kind="extension", oracle=oracle) as evaluator:
        cases = [build_case(notation, lane=evaluator.domain.lane) for notation in ("U [M]", "U [R M]", "U [M M]")]
        verdicts = evaluator.evaluate_cases(cases)
    assert [type(verdict) for verdict in verdicts] == [Pass] * 3, verdicts
    assert len({*Path("pids.txt").read_bytes().split()[-3:]}) == process_count
