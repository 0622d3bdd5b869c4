package boxoffice;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

public final class Show {
    private final Set<Seat> seats;
    private final Map<Seat, Long> buyers = new HashMap<>();

    public Show(Set<Seat> seats) {
        this.seats = Set.copyOf(seats);
    }

    public synchronized List<Seat> available() {
        return seats.stream().filter(this::isFree).toList();
    }

    /** Sells a seat at the counter. */
    public synchronized void sell(Seat seat, Long customerId) {
        if (!seats.contains(seat) || buyers.containsKey(seat)) {
            throw new SeatUnavailableException(seat);
        }
        buyers.put(seat, customerId);
    }

    private boolean isFree(Seat seat) {
        return seats.contains(seat) && !buyers.containsKey(seat);
    }
}
