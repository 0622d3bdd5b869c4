package boxoffice;

public record Seat(char row, int number) {
    @Override
    public String toString() {
        return row + Integer.toString(number);
    }
}
