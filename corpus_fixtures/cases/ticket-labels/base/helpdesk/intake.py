def from_mail(queue, account, message):
    return queue.open_ticket(account, message["Subject"] or "(no subject)")


def from_form(queue, account, form):
    return queue.open_ticket(account, form["subject"])
