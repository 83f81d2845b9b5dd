mod access;
mod anthropic;
mod chat;
mod flow;
mod lend;
mod remote;
mod responses;
mod support;
