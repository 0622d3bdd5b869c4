package statements;

import java.util.List;

public final class MonthEndRun {
    public List<String> renderAll(List<List<Entry>> accounts) {
        return accounts.parallelStream()
                .map(entries -> new StatementRenderer().render(entries))
                .toList();
    }
}
