/** Two threads that do all their work under one monitor. */
public class Monitor {
    static volatile long sink;

    static synchronized void hold() {
        long value = 1;
        for (int step = 0; step < 3_000_000; step++) value = value * value + step;
        sink = value;
    }

    public static void main(String[] words) {
        long end = System.nanoTime() + 1_500_000_000L;
        Runnable work = () -> {
            while (System.nanoTime() < end) hold();
        };
        new Thread(work).start();
        work.run();
    }
}
