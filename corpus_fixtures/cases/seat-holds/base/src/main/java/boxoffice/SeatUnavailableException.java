package boxoffice;

public final class SeatUnavailableException extends RuntimeException {
    public SeatUnavailableException(Seat seat) {
        super("seat " + seat + " is not available");
    }
}
