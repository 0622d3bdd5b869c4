class Accounts:
    def __init__(self, db):
        self._db = db

    def create(self, email, company, referral_code):
        cursor = self._db.execute(
            "INSERT INTO accounts (email, company, referral_code) VALUES (?, ?, ?)",
            (email.lower(), company, referral_code),
        )
        return cursor.lastrowid
