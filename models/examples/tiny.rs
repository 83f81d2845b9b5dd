//! Writes the tiny test checkpoints into a folder, for `make_goldens.py` or for trying the program.

use std::path::PathBuf;

use inboard_models::tiny::{self, Kind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name a folder to write to")?);
    for kind in Kind::ALL {
        tiny::write(kind, &folder.join(kind.name()))?;
    }
    Ok(())
}
