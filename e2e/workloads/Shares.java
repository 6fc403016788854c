import java.lang.management.ManagementFactory;

/** Java that times itself. The compilers inline `stir` into both of its callers. With an argument it runs for good. */
public class Shares {
    static volatile long sink;

    static long stir(long value) {
        for (int step = 0; step < 300; step++) value = value * value + step; // The hottest line.
        return value;
    }

    static void wide() {
        long value = 1;
        for (int round = 0; round < 3_000; round++) value = stir(value);
        sink = value;
    }

    static void narrow() {
        long value = 3;
        for (int round = 0; round < 3_000; round++) value = stir(value);
        sink = value;
    }

    static void timed(String name, long nanoseconds) {
        var clock = ManagementFactory.getThreadMXBean();
        long began = clock.getCurrentThreadCpuTime();
        while (clock.getCurrentThreadCpuTime() - began < nanoseconds) {
            if (name.equals("wide")) wide();
            else narrow();
        }
        System.out.println("spent Shares." + name + " " + (clock.getCurrentThreadCpuTime() - began));
    }

    public static void main(String[] words) throws InterruptedException {
        // So that no hot method is compiled before a recorder on a crowded machine has seen the JVM.
        Thread.sleep(300);
        timed("wide", 900_000_000);
        timed("narrow", 300_000_000);
        System.out.println("ready " + ProcessHandle.current().pid());
        while (words.length > 0) wide();
    }
}
