import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.EnumMap;
import java.util.LinkedHashMap;
import java.util.Map;

/** One stream thread's rows, written in batches of one statement a table. Safe to replay. */
final class Postgres {
  private static final int BATCH_ROWS = 10_000;
  private static final String HISTORY =
      "SELECT * FROM unnest(?::uuid[], ?::timestamptz[], ?::timestamptz[], ?, ?, ?)"
          + " ON CONFLICT DO NOTHING";
  private static final ThreadLocal<Postgres> OF_THREAD = ThreadLocal.withInitial(Postgres::new);

  enum Table {
    RESERVATIONS_HISTORY(HISTORY),
    FRIEND_CALLS_HISTORY(HISTORY),
    RESERVATIONS(
        "SELECT * FROM unnest(?, ?, ?, ?::timestamptz[]) ON CONFLICT (reservation_id) DO UPDATE"
            + " SET user_id = excluded.user_id, status = excluded.status,"
            + " event_time = excluded.event_time, updated_at = now()"),
    FRIEND_CALL_COUNTS(
        "SELECT * FROM unnest(?, ?::bigint[])"
            + " ON CONFLICT (friend) DO UPDATE SET calls = excluded.calls"),
    FRIEND_CALLS_1M(windows("friend", "calls")),
    FRIEND_CALLS_5M(windows("friend", "calls")),
    RESERVATION_ACTIONS_1M(windows("action", "events"));

    final String sql;

    Table(String rows) {
      sql = "INSERT INTO " + name() + " " + rows;
    }
  }

  private final Map<Table, Map<Object, String[]>> pending = new EnumMap<>(Table.class);
  private Connection connection;
  private int size;

  static Postgres ofThread() {
    return OF_THREAD.get();
  }

  /** Queues a row in place of any that is queued under the same key. */
  void put(Table table, Object key, String... row) {
    pending.computeIfAbsent(table, unused -> new LinkedHashMap<>()).put(key, row);
    if (++size >= BATCH_ROWS) {
      flush();
    }
  }

  void flush() {
    try {
      if (connection == null) {
        connection = DriverManager.getConnection(System.getenv("JDBC_URL"));
        connection.setAutoCommit(false);
      }
      for (var entry : pending.entrySet()) {
        write(entry.getKey(), entry.getValue().values().toArray(String[][]::new));
      }
      connection.commit();
    } catch (SQLException error) {
      throw new IllegalStateException(error);
    }
    pending.clear();
    size = 0;
  }

  private void write(Table table, String[][] rows) throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(table.sql)) {
      for (int column = 0; column < rows[0].length; column++) {
        String[] values = new String[rows.length];
        for (int row = 0; row < rows.length; row++) {
          values[row] = rows[row][column];
        }
        statement.setArray(column + 1, connection.createArrayOf("text", values));
      }
      statement.executeUpdate();
    }
  }

  private static String windows(String key, String total) {
    return "SELECT * FROM unnest(?, ?::timestamptz[], ?::timestamptz[], ?::bigint[])"
        + " ON CONFLICT (%s, window_start) DO UPDATE SET %s = excluded.%2$s".formatted(key, total);
  }
}
