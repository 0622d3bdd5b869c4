import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    port: int


def load(environ=os.environ):
    return Settings(
        port=int(environ.get("PORTAL_PORT", "8000")),
    )
