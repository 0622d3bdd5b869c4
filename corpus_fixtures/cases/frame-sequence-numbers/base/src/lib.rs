pub mod receiver;
pub mod sender;

pub const HEADER_LEN: usize = 1;
