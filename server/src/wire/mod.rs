//! OpenAI's chat format with its common extensions, as both our server and our client speak it.

mod chunk;
mod hints;
mod options;
mod request;

pub use chunk::*;
pub use hints::Hints;
pub use options::Options;
pub use request::*;
