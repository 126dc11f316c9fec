import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.internals.DefaultKafkaClientSupplier;
import org.apache.kafka.streams.state.*;

/** The bundled job in the Kafka Streams DSL. */
public final class Job {
  private static final Duration MINUTE = Duration.ofMinutes(1);
  private static final Duration REPEATS_WITHIN = Duration.ofMinutes(10);
  private static final Duration GRACE =
      Duration.ofSeconds(Long.parseLong(System.getenv("GRACE_SECONDS")));
  private static final ObjectReader JSON = new ObjectMapper().readerFor(Event.class);

  @JsonIgnoreProperties(ignoreUnknown = true)
  public static final class Event {
    public String event_id, event_time, reservation_id, user_id, action, friend, caller_id;
    String receivedAt;
  }

  public static void main(String[] args) {
    StreamsBuilder builder = new StreamsBuilder();
    reservations(distinctEvents(builder, "reservations"));
    calls(distinctEvents(builder, "friend-calls"));
    KafkaStreams streams = new KafkaStreams(builder.build(), settings(), new FlushBeforeCommit());
    streams.setUncaughtExceptionHandler(
        error -> {
          error.printStackTrace();
          Runtime.getRuntime().halt(1);
          return null;
        });
    streams.start();
  }

  private static Properties settings() {
    Properties settings = new Properties();
    settings.put("application.id", System.getenv("NAME"));
    settings.put("bootstrap.servers", System.getenv("KAFKA"));
    settings.put("state.dir", System.getenv("STATE"));
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    settings.put("dsl.store.suppliers.class", BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers.class);
    settings.put("topology.optimization", "all");
    settings.put("num.stream.threads", 2);
    settings.put("commit.interval.ms", 1000);
    settings.put("statestore.cache.max.bytes", 256 << 20);
    settings.put("enable.metrics.push", false);
    settings.put("consumer.max.poll.records", 5000);
    settings.put("producer.batch.size", 256 << 10);
    settings.put("producer.linger.ms", 100);
    settings.put("producer.compression.type", "lz4");
    return settings;
  }

  private static KStream<String, Event> distinctEvents(StreamsBuilder builder, String stream) {
    String seen = stream + "-seen";
    builder.addStateStore(
        Stores.windowStoreBuilder(
            Stores.inMemoryWindowStore(seen, REPEATS_WITHIN, REPEATS_WITHIN, false),
            Serdes.String(),
            Serdes.ByteArray()));
    Consumed<String, Event> consumed =
        Consumed.with(Serdes.String(), Serdes.<Event>serdeFrom((topic, event) -> null, Job::parse))
            .withTimestampExtractor(
                (record, partitionTime) -> {
                  Event event = (Event) record.value();
                  event.receivedAt = Instant.ofEpochMilli(record.timestamp()).toString();
                  return Instant.parse(event.event_time).toEpochMilli();
                });
    return builder.stream(System.getenv("NAMESPACE") + "." + stream, consumed)
        .processValues(() -> new DropRepeats(seen), seen);
  }

  private static void reservations(KStream<String, Event> events) {
    events.foreach(
        (key, event) ->
            history(Postgres.Table.RESERVATIONS_HISTORY, event, event.reservation_id, event.user_id, event.action));
    // The times have one width and one zone, so as text these sort by time and then by ID.
    events
        .mapValues(event -> String.join(" ", event.event_time, event.event_id, event.action, event.user_id))
        .groupByKey(Grouped.with(Serdes.String(), Serdes.String()))
        .reduce((kept, next) -> next.compareTo(kept) > 0 ? next : kept, Materialized.as("latest"))
        .toStream()
        .foreach(
            (key, latest) -> {
              String[] fields = latest.split(" ", 4);
              String status = fields[2].equals("register") ? "registered" : "cancelled";
              Postgres.ofThread().put(Postgres.Table.RESERVATIONS, key, key, fields[3], status, fields[0]);
            });
    KGroupedStream<String, String> byAction =
        events.map((key, event) -> KeyValue.pair(event.action, "")).groupByKey();
    windows(byAction, MINUTE, Postgres.Table.RESERVATION_ACTIONS_1M);
  }

  private static void calls(KStream<String, Event> events) {
    events.foreach(
        (key, event) ->
            history(Postgres.Table.FRIEND_CALLS_HISTORY, event, event.friend, event.caller_id, event.reservation_id));
    KGroupedStream<String, String> byFriend =
        events.map((key, event) -> KeyValue.pair(event.friend, "")).repartition().groupByKey();
    byFriend
        .count(Materialized.as("counts"))
        .toStream()
        .foreach(
            (friend, calls) ->
                Postgres.ofThread().put(Postgres.Table.FRIEND_CALL_COUNTS, friend, friend, calls.toString()));
    windows(byFriend, MINUTE, Postgres.Table.FRIEND_CALLS_1M);
    windows(byFriend, MINUTE.multipliedBy(5), Postgres.Table.FRIEND_CALLS_5M);
  }

  private static void windows(KGroupedStream<String, String> groups, Duration size, Postgres.Table table) {
    groups
        .windowedBy(TimeWindows.ofSizeAndGrace(size, GRACE).advanceBy(MINUTE))
        .count(Materialized.as(table.name()))
        .toStream()
        .foreach(
            (key, count) -> {
              String start = Instant.ofEpochMilli(key.window().start()).toString();
              String end = Instant.ofEpochMilli(key.window().end()).toString();
              Postgres.ofThread().put(table, key, key.key(), start, end, count.toString());
            });
  }

  private static void history(Postgres.Table table, Event event, String a, String b, String c) {
    Postgres.ofThread().put(table, event.event_id, event.event_id, event.event_time, event.receivedAt, a, b, c);
  }

  private static Event parse(String topic, byte[] bytes) {
    try {
      return JSON.readValue(bytes);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** A repeat has its original's key and time, so it meets it here with no repartitioning. */
  private static final class DropRepeats extends ContextualFixedKeyProcessor<String, Event, Event> {
    private final String storeName;
    private WindowStore<String, byte[]> seen;

    DropRepeats(String storeName) {
      this.storeName = storeName;
    }

    @Override
    public void init(FixedKeyProcessorContext<String, Event> context) {
      super.init(context);
      seen = context.getStateStore(storeName);
    }

    @Override
    public void process(FixedKeyRecord<String, Event> record) {
      long minute = record.timestamp() - record.timestamp() % MINUTE.toMillis();
      if (seen.fetch(record.value().event_id, minute) == null) {
        seen.put(record.value().event_id, new byte[0], minute);
        context().forward(record);
      }
    }
  }

  /** Makes a thread's rows durable in PostgreSQL before it commits their offsets. */
  private static final class FlushBeforeCommit extends DefaultKafkaClientSupplier {
    @Override
    public Consumer<byte[], byte[]> getConsumer(Map<String, Object> config) {
      return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer()) {
        @Override
        public void commitSync(Map<TopicPartition, OffsetAndMetadata> offsets) {
          Postgres.ofThread().flush();
          super.commitSync(offsets);
        }
      };
    }
  }
}
