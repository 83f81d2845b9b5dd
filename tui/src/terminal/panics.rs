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

#[cfg(test)]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    const INSIDE: &str = "INBOARD_TEST_PANICS";

    /// It runs itself again in a terminal, to do the panicking.
    #[tokio::test]
    async fn a_panic_is_told_after_the_terminal_is_restored() {
        if std::env::var_os(INSIDE).is_some() {
            let _terminal = crate::Terminal::open(true).unwrap();
            panic!("on purpose");
        }
        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let before = pair.master.get_termios();
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["a_panic_is_told", "--nocapture"]);
        command.env(INSIDE, "1");
        let mut child = pair.slave.spawn_command(command).unwrap();
        drop(pair.slave);
        let mut output = String::new();
        pair.master.try_clone_reader().unwrap().read_to_string(&mut output).unwrap();
        assert!(!child.wait().unwrap().success());

        let (_, after_restoring) = output.split_once("\x1b[?2004l").unwrap();
        assert!(after_restoring.contains("on purpose"), "{output:?}");
        assert_eq!(pair.master.get_termios(), before);
    }
}
