import java.nio.file.Files;
import java.nio.file.Path;

/** Sleeps until the file `second` exists, then runs a new method until `end` does. */
public class Late {
    static volatile long sink;

    static void fresh() {
        long value = 1;
        for (int step = 0; step < 3_000_000; step++) value = value * value + step;
        sink = value;
    }

    public static void main(String[] words) throws InterruptedException {
        System.out.println("ready " + ProcessHandle.current().pid());
        while (!Files.exists(Path.of("second"))) Thread.sleep(10);
        while (!Files.exists(Path.of("end"))) fresh();
    }
}
