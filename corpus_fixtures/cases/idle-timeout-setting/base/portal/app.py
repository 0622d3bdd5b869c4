from portal.sessions import SessionStore


class App:
    def __init__(self, settings):
        self.port = settings.port
        self.sessions = SessionStore()

    def current_user(self, cookies):
        return self.sessions.user_for(cookies.get("session"))
