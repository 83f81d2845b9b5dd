//! Keeps the messages of panics until the terminal is restored, since the next frame would erase them.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use inboard_protocol::printable;

/// `Some` while the interface has the screen.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

fn held() -> MutexGuard<'static, Option<Vec<String>>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn hold() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match &mut *held() {
            Some(messages) => messages.push(panic.to_string()),
            None => usual(panic),
        }));
    });
    held().get_or_insert_default();
}

pub fn release() {
    let messages = held().take();
    for message in messages.into_iter().flatten() {
        writeln!(std::io::stderr(), "inboard: {}", printable(&message)).ok();
    }
}
