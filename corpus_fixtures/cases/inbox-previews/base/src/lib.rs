pub mod list;
pub mod message;
