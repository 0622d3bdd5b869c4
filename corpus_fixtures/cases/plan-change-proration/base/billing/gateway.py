class CardDeclined(Exception):
    pass


class Gateway:
    def __init__(self, client):
        self._client = client

    def collect(self, invoice):
        """Charge the customer's card, or raise CardDeclined."""
        if invoice.total == 0:
            return
        result = self._client.charge(invoice.customer_id, invoice.total)
        if not result.approved:
            raise CardDeclined(result.reason)
