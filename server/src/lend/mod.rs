//! The owner-only socket over which the resident lends its model.
//!
//! A connection carries lines of JSON: the resident's [`Greeting`], one ask, then its answers.
//! Closing the connection cancels the request or ends the session that it stands for.

mod borrower;
mod frames;
mod lender;
mod socket;

pub use borrower::{Borrowed, Contact, Gone};
pub use frames::{Api, Build, FORMAT, Greeting, Session, Wish};
pub use lender::{Hold, Lender, Offer};
pub use socket::{Claim, Socket};
