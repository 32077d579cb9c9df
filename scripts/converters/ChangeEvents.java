// Prints the changes of one table as Debezium's classes and real converters write them.

import com.fasterxml.jackson.databind.ObjectMapper;
import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.data.Envelope;
import io.debezium.data.VariableScaleDecimal;
import io.debezium.time.Date;
import io.debezium.time.MicroTimestamp;
import io.debezium.time.NanoTimestamp;
import io.debezium.time.Timestamp;
import io.debezium.time.ZonedTimestamp;
import io.debezium.transforms.ExtractNewRecordState;
import java.io.ByteArrayOutputStream;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Decimal;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

public class ChangeEvents {
  static final LocalDateTime WALL_CLOCK = LocalDateTime.parse("2031-03-04T20:00:00");
  static final ZoneId ZONE = ZoneId.of("Asia/Shanghai");
  static final Instant NOW = WALL_CLOCK.atZone(ZONE).toInstant();

  static final Schema ROW = SchemaBuilder.struct().name("shop.orders.Value").optional()
      .field("price", Schema.OPTIONAL_FLOAT64_SCHEMA)
      .field("amount", Decimal.builder(2).optional().build())
      .field("ratio", VariableScaleDecimal.schema())
      .field("day", Date.schema())
      .field("millis", Timestamp.schema())
      .field("micros", MicroTimestamp.schema())
      .field("nanos", NanoTimestamp.schema())
      .field("zoned", ZonedTimestamp.schema())
      .field("bigint", Schema.INT64_SCHEMA)
      .build();
  static final Schema SOURCE = SchemaBuilder.struct().name("shop.Source")
      .field("ts_ms", Schema.INT64_SCHEMA).build();
  static final Envelope ENVELOPE = Envelope.defineSchema()
      .withName("shop.orders.Envelope").withRecord(ROW).withSource(SOURCE).build();

  static Struct row(Double price) {
    return new Struct(ROW)
        .put("price", price)
        .put("amount", new BigDecimal("12.34"))
        .put("ratio", VariableScaleDecimal.fromLogical(ROW.field("ratio").schema(), new BigDecimal("-2.5")))
        .put("day", Date.toEpochDay(WALL_CLOCK, null))
        .put("millis", Timestamp.toEpochMillis(WALL_CLOCK, null))
        .put("micros", MicroTimestamp.toEpochMicros(WALL_CLOCK, null))
        .put("nanos", NanoTimestamp.toEpochNanos(WALL_CLOCK, null))
        .put("zoned", ZonedTimestamp.toIsoString(NOW.atZone(ZONE), null, null))
        .put("bigint", NOW.toEpochMilli());
  }

  static List<SourceRecord> changes() {
    var source = new Struct(SOURCE).put("ts_ms", NOW.toEpochMilli());
    return List.of(
            ENVELOPE.read(row(10.0), source, NOW),
            ENVELOPE.create(row(30.0), source, NOW),
            ENVELOPE.create(row(null), source, NOW),
            ENVELOPE.update(row(30.0), row(40.0), source, NOW),
            ENVELOPE.delete(row(40.0), source, NOW))
        .stream()
        .map(value -> new SourceRecord(null, null, "orders", ENVELOPE.schema(), value))
        .toList();
  }

  static List<SourceRecord> unwrapped(String addedFields) {
    try (var unwrap = new ExtractNewRecordState<SourceRecord>()) {
      unwrap.configure(Map.of("delete.tombstone.handling.mode", "rewrite", "add.fields", addedFields));
      return changes().stream().map(unwrap::apply).toList();
    }
  }

  static Map<String, Object> json(List<SourceRecord> records, boolean withSchemas) {
    var converter = new JsonConverter();
    converter.configure(Map.of("schemas.enable", withSchemas), false);
    return Map.of("messages", records.stream()
        .map(record -> new String(converter.fromConnectData("", record.valueSchema(), record.value())))
        .toList());
  }

  static Map<String, Object> avro(List<SourceRecord> records) throws Exception {
    var data = new AvroData(10);
    var schema = data.fromConnectSchema(records.get(0).valueSchema());
    var messages = new ArrayList<byte[]>();
    for (var record : records) {
      var bytes = new ByteArrayOutputStream();
      new GenericDatumWriter<>(schema).write(
          data.fromConnectData(record.valueSchema(), record.value()),
          EncoderFactory.get().directBinaryEncoder(bytes, null));
      messages.add(bytes.toByteArray());
    }
    return new TreeMap<>(Map.of("schema", schema.toString(), "messages", messages));
  }

  public static void main(String[] arguments) throws Exception {
    var written = new TreeMap<String, Object>();
    var streams = Map.of(
        "envelope", changes(), "unwrapped", unwrapped("source.ts_ms"), "with op", unwrapped("op"));
    for (var stream : streams.entrySet()) {
      written.put(stream.getKey() + ", connect", json(stream.getValue(), true));
      written.put(stream.getKey() + ", json", json(stream.getValue(), false));
      written.put(stream.getKey() + ", avro", avro(stream.getValue()));
    }
    System.out.println(new ObjectMapper().writerWithDefaultPrettyPrinter().writeValueAsString(written));
  }
}
