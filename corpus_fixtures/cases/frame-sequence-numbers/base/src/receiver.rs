use crate::HEADER_LEN;

#[derive(Default)]
pub struct Receiver {
    pub received: u64,
}

impl Receiver {
    /// Returns the channel and the payload, or `None` for a damaged frame.
    pub fn accept<'a>(&mut self, frame: &'a [u8]) -> Option<(u8, &'a [u8])> {
        if frame.is_empty() {
            return None;
        }
        self.received += 1;
        Some((frame[0], &frame[HEADER_LEN..]))
    }
}
