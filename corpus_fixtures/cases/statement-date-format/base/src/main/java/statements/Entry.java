package statements;

import java.math.BigDecimal;
import java.util.Date;

public record Entry(Date bookedAt, String text, BigDecimal amount) {}
