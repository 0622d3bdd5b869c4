"""Cases from a no-mistakes home, which is only ever read."""
