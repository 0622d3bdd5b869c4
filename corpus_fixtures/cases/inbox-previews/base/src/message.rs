#[derive(Debug, Clone)]
pub struct Message {
    pub subject: String,
    pub body: String,
    pub unread: bool,
}
