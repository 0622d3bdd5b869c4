use crate::HEADER_LEN;

#[derive(Default)]
pub struct Sender {
    pub bytes_sent: u64,
}

impl Sender {
    pub fn frame(&mut self, channel: u8, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::with_capacity(HEADER_LEN + payload.len());
        frame.push(channel);
        frame.extend_from_slice(payload);
        self.bytes_sent += frame.len() as u64;
        frame
    }
}
