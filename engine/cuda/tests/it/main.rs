//! The backend on the emulator. Each test runs again in a process of its own, which is the only way to
//! choose its driver.

mod conformance;
mod driver;
mod matmul;
mod sampling;
mod sweep;

use std::ffi::OsStr;
use std::process::Command;

const CHILD: &str = "INBOARD_CUDA_TEST_CHILD";

/// Runs `body` on the emulator, with these `INBOARD_EMULATOR_*` settings.
fn on_emulator(settings: &[(&str, &dyn AsRef<OsStr>)], body: impl FnOnce()) {
    if std::env::var_os(CHILD).is_some() {
        return body();
    }
    let built = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/emulator/build")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let child = Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"])
        .env(CHILD, "1")
        .env("LD_LIBRARY_PATH", String::from_utf8(built.stdout).unwrap().trim())
        .envs(settings.iter().map(|(name, value)| (format!("INBOARD_EMULATOR_{name}"), value.as_ref())))
        .output()
        .unwrap();
    let [stdout, stderr] = [&child.stdout, &child.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(child.status.success() && stdout.contains("1 passed"), "{}\n{stdout}\n{stderr}", child.status);
}
