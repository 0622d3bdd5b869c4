package presence;

import java.time.Clock;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

public final class Registry {
    private static final Duration ONLINE_WINDOW = Duration.ofMinutes(2);

    private final Map<String, Instant> lastSeen = new ConcurrentHashMap<>();
    private final Clock clock;

    public Registry(Clock clock) {
        this.clock = clock;
    }

    public void heartbeat(String deviceId) {
        lastSeen.put(deviceId, clock.instant());
    }

    public boolean isOnline(String deviceId) {
        Instant seen = lastSeen.get(deviceId);
        return seen != null && seen.isAfter(clock.instant().minus(ONLINE_WINDOW));
    }

    public int size() {
        return lastSeen.size();
    }
}
