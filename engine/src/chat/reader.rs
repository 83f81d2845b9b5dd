//! Turns a reply's tokens into pieces.

use std::sync::Arc;

use inboard_models::ChatFormat;
use inboard_models::text::{Piece, ReplyParser, StopStrings, THINK_CLOSE, Utf8Stream};

use super::guide::Place;

pub enum Parser {
    Chat(Box<ReplyParser>),
    /// A raw completion is text, white space and all.
    Raw(StopStrings),
}

pub struct Reader {
    format: Arc<ChatFormat>,
    parser: Parser,
    utf8: Utf8Stream,
    think_close: Option<u32>,
}

impl Reader {
    pub fn new(format: Arc<ChatFormat>, parser: Parser) -> Self {
        Self {
            think_close: format.tokenizer().added_token(THINK_CLOSE),
            format,
            parser,
            utf8: Utf8Stream::default(),
        }
    }

    pub fn push(&mut self, token: u32) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let tokenizer = self.format.tokenizer();
        match &mut self.parser {
            _ if tokenizer.is_special(token) => {}
            Parser::Chat(parser) if Some(token) == self.think_close => {
                parser.push(&self.utf8.finish(), &mut pieces);
                parser.push_think_close(&mut pieces);
            }
            Parser::Chat(parser) => parser.push(&self.utf8.push(tokenizer.bytes(token)), &mut pieces),
            Parser::Raw(stop) => {
                let (text, stop) = stop.push(&self.utf8.push(tokenizer.bytes(token)));
                pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
                pieces.extend(stop.map(Piece::Stopped));
            }
        }
        pieces
    }

    /// The bytes of a character that was cut off are dropped.
    pub fn finish(&mut self, end_of_turn: bool) -> Vec<Piece> {
        let mut pieces = Vec::new();
        match &mut self.parser {
            Parser::Chat(parser) => parser.finish(end_of_turn, &mut pieces),
            Parser::Raw(stop) => {
                pieces.extend(Some(stop.take()).filter(|text| !text.is_empty()).map(Piece::Text))
            }
        }
        pieces
    }

    pub fn ignore_calls(&mut self) {
        if let Parser::Chat(parser) = &mut self.parser {
            parser.ignore_calls();
        }
    }

    pub fn place(&self, has_content: bool) -> Place<'_> {
        let Parser::Chat(parser) = &self.parser else { return Place::default() };
        Place {
            in_reasoning: parser.in_reasoning(),
            in_call_block: parser.in_call_block(),
            opened_call_block: parser.opened_call_block(),
            has_content,
            inside_character: self.utf8.is_inside_character(),
        }
    }
}
