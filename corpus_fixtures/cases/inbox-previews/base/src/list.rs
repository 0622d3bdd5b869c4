use crate::message::Message;

fn row(message: &Message) -> String {
    let marker = if message.unread { '*' } else { ' ' };
    format!("{marker} {}", message.subject)
}

/// One line for each message, in the order given.
pub fn render(messages: &[Message]) -> String {
    messages.iter().map(row).collect::<Vec<_>>().join("\n")
}
