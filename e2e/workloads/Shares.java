import java.lang.management.ManagementFactory;

/** Java that times itself. With an argument it runs for good. */
public class Shares {
    static volatile long sink;

    static void wide() {
        long value = 1;
        for (int step = 0; step < 3_000_000; step++) value = value * value + step;
        sink = value;
    }

    static void narrow() {
        long value = 3;
        for (int step = 0; step < 3_000_000; step++) value = value * value + step;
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

    public static void main(String[] words) {
        timed("wide", 900_000_000);
        timed("narrow", 300_000_000);
        System.out.println("ready " + ProcessHandle.current().pid());
        while (words.length > 0) wide();
    }
}
