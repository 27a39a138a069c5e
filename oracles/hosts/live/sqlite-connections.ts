// Closes the SQLite connections that an extension leaves open, as the exit of the host's process would.
import { Database, type Statement } from "bun:sqlite";

export class SqliteConnections {
  private readonly statementsByConnection = new Map<Database, Statement[]>();
  /** Whether code has used a connection after `closeAll`, as one that it caches in a global variable. */
  wasUsedAfterClose = false;

  /** Track each connection whose file satisfies `isTracked`, from its first statement on. */
  constructor(isTracked: (path: string) => boolean) {
    // `query` and `transaction` call `prepare`.
    for (const name of ["exec", "run", "prepare"] as const) {
      const wrapper = new Proxy(Database.prototype[name], {
        apply: (method, connection: Database, args) => {
          if (!isTracked(connection.filename)) return Reflect.apply(method, connection, args);
          const statements = this.statementsByConnection.get(connection) ?? [];
          this.statementsByConnection.set(connection, statements);
          const result = Reflect.apply(method, connection, args);
          if (name === "prepare") statements.push(result);
          return result;
        },
      });
      Reflect.set(Database.prototype, name, wrapper);
    }
  }

  closeAll(): void {
    for (const [connection, statements] of this.statementsByConnection) {
      // SQLite keeps the file open until the last statement is finalized.
      for (const statement of statements) statement.finalize();
      connection.close();
      for (const closed of [connection, ...statements]) this.detectUse(closed);
    }
    this.statementsByConnection.clear();
  }

  private detectUse(closed: object): void {
    const get = (): never => {
      this.wasUsedAfterClose = true;
      throw new Error("the connection was closed at the end of an earlier conversation");
    };
    for (const key of Reflect.ownKeys(closed)) Reflect.deleteProperty(closed, key);
    Object.setPrototypeOf(closed, new Proxy({}, { get }));
  }
}
