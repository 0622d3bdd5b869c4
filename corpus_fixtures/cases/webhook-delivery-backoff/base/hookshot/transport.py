from dataclasses import dataclass, field


@dataclass(frozen=True)
class Response:
    """An HTTP response. Header names are in lower case."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def ok(self):
        return 200 <= self.status < 300
