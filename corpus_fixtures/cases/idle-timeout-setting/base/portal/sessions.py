import secrets
import time


class SessionStore:
    def __init__(self, max_idle=1800, clock=time.monotonic):
        self._max_idle = max_idle
        self._clock = clock
        self._sessions = {}

    def start(self, user_id):
        key = secrets.token_urlsafe()
        self._sessions[key] = (user_id, self._clock())
        return key

    def user_for(self, key):
        if key not in self._sessions:
            return None
        user_id, last_seen = self._sessions.pop(key)
        now = self._clock()
        if now - last_seen > self._max_idle:
            return None
        self._sessions[key] = (user_id, now)
        return user_id
