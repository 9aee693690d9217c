import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** Kafka's own client, as a peer for the tests: SERVER TOPIC produce|consume ARGS. */
public class Peer {
    public static void main(String[] args) throws Exception {
        Properties p = new Properties();
        p.put("bootstrap.servers", args[0]);
        if (args[2].equals("produce")) {
            produce(p, args[1], Arrays.copyOfRange(args, 3, args.length));
        } else {
            consume(p, args[1], args[3], args[4]);
        }
    }

    /** Publishes a record for each key, given in hex, and prints its partition. */
    static void produce(Properties p, String topic, String[] keys) throws Exception {
        try (var producer = new KafkaProducer<>(p, new ByteArraySerializer(), new StringSerializer())) {
            for (String key : keys) {
                var record = new ProducerRecord<>(topic, HexFormat.of().parseHex(key), "java");
                System.out.println(producer.send(record).get().partition());
            }
        }
    }

    /** Prints and commits each record, until there is a line on standard input. */
    static void consume(Properties p, String topic, String group, String assignor) throws Exception {
        p.put("group.id", group);
        p.put("partition.assignment.strategy", "org.apache.kafka.clients.consumer." + assignor);
        p.put("auto.offset.reset", "earliest");
        p.put("heartbeat.interval.ms", "300");
        try (var consumer = new KafkaConsumer<>(p, new ByteArrayDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (System.in.available() == 0) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.value());
                }
            }
        }
    }
}
