def handle_signup(accounts, body):
    if "@" not in body.get("email", ""):
        return 422, {"invalid": ["email"]}
    if not 1 <= len(body.get("company", "")) <= 80:
        return 422, {"invalid": ["company"]}
    account_id = accounts.create(
        body["email"], body["company"], body.get("referral_code")
    )
    return 201, {"id": account_id}
