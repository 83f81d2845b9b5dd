//! The engine through its public interface, on the devices that `INBOARD_TEST_DEVICES` lists with
//! spaces between them: by default `reference cpu`.

mod cache;
mod churn;
mod disk;
mod goldens;
mod oracle;
mod perplexity;
mod scheduling;
mod speculation;
mod support;
mod synthetic;
mod trained;
