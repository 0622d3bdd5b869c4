package statements;

import java.text.SimpleDateFormat;
import java.util.List;
import java.util.Locale;

public final class StatementRenderer {
    public String render(List<Entry> entries) {
        StringBuilder out = new StringBuilder();
        for (Entry entry : entries) {
            String day = new SimpleDateFormat("dd/MM/yyyy", Locale.UK).format(entry.bookedAt());
            out.append(String.format(Locale.UK, "%s  %-30s %10.2f%n", day, entry.text(), entry.amount()));
        }
        return out.toString();
    }
}
