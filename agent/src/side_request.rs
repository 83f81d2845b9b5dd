//! A question put to the model beside a conversation.

use futures::StreamExt;
use inboard_protocol::{
    ChatError, ChatEvent, ChatModel, ChatRequest, Conversation, Finish, Input, Message, ToolChoice,
};

/// Extends the conversation and keeps its tools and options, so that only `instruction` is read anew.
pub fn request(mut conversation: Conversation, instruction: String, max_tokens: u32) -> ChatRequest {
    conversation.messages.push(Message::user(instruction));
    conversation.thinking.budget = Some(0);
    ChatRequest {
        input: Input::Chat(conversation),
        max_tokens: Some(max_tokens),
        tool_choice: ToolChoice::None,
        ..ChatRequest::default()
    }
}

pub async fn answer(model: &dyn ChatModel, request: ChatRequest) -> Result<(String, Finish), ChatError> {
    let mut stream = model.chat(request);
    let mut text = String::new();
    while let Some(event) = stream.next().await {
        match event? {
            ChatEvent::Text(delta) => text.push_str(&delta),
            ChatEvent::Finished(finish) => return Ok((text, finish)),
            _ => {}
        }
    }
    Err(ChatError::Failed("the reply broke off".into()))
}
