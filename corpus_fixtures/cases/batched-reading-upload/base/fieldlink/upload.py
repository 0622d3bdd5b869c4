def upload(client, readings):
    """Send all readings and return how many there were."""
    sent = 0
    for reading in readings:
        client.post("/readings", [reading])
        sent += 1
    return sent
