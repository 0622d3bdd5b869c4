from itertools import count

from helpdesk.models import Ticket


class Queue:
    def __init__(self):
        self._numbers = count(1)
        self._tickets = {}

    def open_ticket(self, account, subject):
        ticket = Ticket(next(self._numbers), account, subject.strip())
        self._tickets[ticket.number] = ticket
        return ticket

    def close_ticket(self, number):
        return self._tickets.pop(number)

    def waiting(self):
        return sorted(self._tickets.values(), key=lambda ticket: ticket.number)
