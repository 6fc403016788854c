import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadFactory;
import java.util.zip.Deflater;

/** Chains of calls that are hard to unwind. The argument picks one, which runs for a second or two. */
public class Chains {
    interface Step { void take(); }
    static class Add implements Step { public void take() { total += 1; } }
    static class Double implements Step { public void take() { total *= 2; } }
    static class Negate implements Step { public void take() { total = -total; } }

    static long total;
    static final Step[] STEPS = {new Add(), new Double(), new Negate()};

    // Calls so short that most samples are in a prologue, an epilogue or a dispatch stub.
    static void inner() { for (Step step : STEPS) step.take(); }
    static void outer() { for (int round = 0; round < 1000; round++) inner(); }

    static final RuntimeException REFUSAL = new RuntimeException();

    static void refuse() { throw REFUSAL; }
    static void attempt() { try { refuse(); } catch (RuntimeException refusal) { total++; } }
    static void persist() { for (int round = 0; round < 1000; round++) attempt(); }

    static void squeeze() {
        Deflater deflater = new Deflater();
        byte[] bytes = new byte[200_000];
        for (int index = 0; index < bytes.length; index++) bytes[index] = (byte) (index * index >> 9);
        deflater.setInput(bytes);
        deflater.finish();
        for (byte[] packed = new byte[4096]; !deflater.finished();) deflater.deflate(packed);
        deflater.end();
    }

    static List<long[]> kept = new ArrayList<>();

    static void litter() {
        for (int round = 0; round < 10_000; round++) kept.add(new long[8]);
        if (kept.size() > 500_000) kept = new ArrayList<>();
    }

    // After a yield, a virtual thread has only its innermost frames on its carrier's stack.
    static void handle(long end) { descend(200, end); }
    static void descend(int levels, long end) {
        if (levels > 0) descend(levels - 1, end);
        else while (System.nanoTime() < end) { Thread.yield(); outer(); }
    }

    static void inVirtualThreads() throws Exception {
        // By reflection, as JDK 17 compiles this too.
        Object builder = Thread.class.getMethod("ofVirtual").invoke(null);
        var factory = (ThreadFactory) Class.forName("java.lang.Thread$Builder").getMethod("factory").invoke(builder);
        List<Thread> threads = new ArrayList<>();
        for (int index = 0; index < 4; index++) {
            threads.add(factory.newThread(() -> {
                for (int request = 0; request < 400; request++) handle(System.nanoTime() + 5_000_000);
            }));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) thread.join();
    }

    public static void main(String[] words) throws Exception {
        if (words[0].equals("virtual")) {
            inVirtualThreads();
            return;
        }
        var clock = ManagementFactory.getThreadMXBean();
        while (clock.getCurrentThreadCpuTime() < 1_000_000_000) {
            switch (words[0]) {
                case "short" -> outer();
                case "throw" -> persist();
                case "native" -> squeeze();
                default -> litter();
            }
        }
    }
}
