import com.sun.management.OperatingSystemMXBean;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Confluent's Parallel Consumer on the case with a sleeping handler, metered as harness.Meter does.
 *
 * <p>Arguments: servers, topic, messages, concurrency, handler ms, and then groups. It reads the
 * whole topic as each group in turn. Only the last pass is reported: the others warm the JVM up.
 */
public class Parallel {
  public static void main(String[] args) throws Exception {
    // Its threads are no daemons, and would outlive a failure.
    Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
      failure.printStackTrace();
      System.exit(1);
    });
    Pass pass = null;
    for (String group : List.of(args).subList(5, args.length)) {
      pass = new Pass(Integer.parseInt(args[2]), Integer.parseInt(args[3]), Long.parseLong(args[4]));
      pass.consume(args[0], args[1], group);
    }
    pass.report();
    System.exit(0);
  }

  record Reading(long nanos, long cpuNanos) {
    static Reading now() {
      var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
      return new Reading(System.nanoTime(), system.getProcessCpuTime());
    }
  }

  static class Pass {
    static final int BODY_SIZE = 256, SEQ_DIGITS = 10;

    final int messages, concurrency, first, last;
    final long sleepMillis;
    final AtomicIntegerArray seen;
    final AtomicInteger distinct = new AtomicInteger();
    final LongAdder strays = new LongAdder(), slept = new LongAdder();
    final CountDownLatch done = new CountDownLatch(1);
    volatile Reading from, to;

    Pass(int messages, int concurrency, long sleepMillis) {
      this.messages = messages;
      this.concurrency = concurrency;
      this.sleepMillis = sleepMillis;
      first = Math.max(1, messages / 10);
      last = messages - messages / 10;
      seen = new AtomicIntegerArray(messages);
    }

    void consume(String servers, String topic, String group) throws InterruptedException {
      Map<String, Object> settings = Map.of(
          "bootstrap.servers", servers,
          "group.id", group,
          "enable.auto.commit", "false",
          "auto.offset.reset", "earliest",
          "isolation.level", "read_committed",
          "max.poll.records", 5_000);
      // Keys are strings because it orders by their equality, which arrays lack.
      var options = ParallelConsumerOptions.<String, byte[]>builder()
          .consumer(new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer()))
          .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
          .maxConcurrency(concurrency)
          .messageBufferSize(20_000)
          .build();
      try (var processor = ParallelStreamProcessor.createEosStreamProcessor(options)) {
        processor.subscribe(List.of(topic));
        processor.poll(context -> handle(context.value()));
        for (int before = 0; !done.await(20, TimeUnit.SECONDS); before = distinct.get()) {
          if (distinct.get() == before) {
            throw new IllegalStateException("stalled after " + before + " of " + messages + " messages");
          }
        }
      }
      if (strays.sum() > 0) {
        throw new IllegalStateException(strays.sum() + " messages were not of this run");
      }
    }

    void handle(byte[] body) {
      long began = System.nanoTime();
      try {
        Thread.sleep(sleepMillis);
      } catch (InterruptedException e) {
        throw new IllegalStateException(e);
      }
      long took = System.nanoTime() - began, seq = seq(body);
      if (seq < 0 || seq >= messages) {
        strays.increment();
        return;
      }
      if (seen.getAndSet((int) seq, 1) == 1) return;
      int count = distinct.incrementAndGet();
      if (count > first && count <= last) slept.add(took);
      if (count == first) from = Reading.now();
      if (count == last) to = Reading.now();
      if (count == messages) done.countDown();
    }

    static long seq(byte[] body) {
      if (body == null || body.length != BODY_SIZE) return -1;
      long seq = 0;
      for (int i = 0; i < SEQ_DIGITS; i++) {
        if (body[i] < '0' || body[i] > '9') return -1;
        seq = seq * 10 + body[i] - '0';
      }
      return seq;
    }

    void report() throws Exception {
      double timed = last - first;
      double rate = timed * 1e9 / (to.nanos - from.nanos), handlerSeconds = slept.sum() / 1e9 / timed;
      String peak = Files.readString(Path.of("/proc/self/status")).replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1");
      // The micro sign is escaped for JSON, so that no locale can garble it.
      System.out.printf(Locale.ROOT,
          "RESULT {\"messages\":%d,\"metrics\":{\"messages/s\":%f,\"CPU \\u00b5s/message\":%f,"
              + "\"peak MiB\":%f,\"handler ms\":%f,\"share of limit\":%f}}%n",
          distinct.get(), rate, (to.cpuNanos - from.cpuNanos) / 1e3 / timed,
          Double.parseDouble(peak) / 1024, handlerSeconds * 1e3, rate * handlerSeconds / concurrency);
    }
  }
}
