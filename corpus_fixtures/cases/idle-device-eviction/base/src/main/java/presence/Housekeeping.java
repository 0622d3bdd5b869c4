package presence;

import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.logging.Logger;

public final class Housekeeping {
    private static final Logger LOG = Logger.getLogger(Housekeeping.class.getName());

    private Housekeeping() {}

    public static void schedule(ScheduledExecutorService timer, Registry registry) {
        timer.scheduleWithFixedDelay(() -> LOG.info(registry.size() + " devices"), 1, 1, TimeUnit.MINUTES);
    }
}
