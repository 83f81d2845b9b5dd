//! `inboard models` and `inboard pull`.

use std::io::{self, Write};
use std::process::ExitCode;

use inboard_engine::Device;
use inboard_models::{Gigabytes, Listed, Machine};

use crate::folders::Folders;
use crate::model::local::hub;

#[derive(clap::Args)]
pub struct Args {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct PullArgs {
    /// A name from `inboard models`, or OWNER/REPO[:QUANT] on Hugging Face
    model: String,
}

pub fn run(args: Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let machine = inboard_engine::machine(&Device::Auto)?;
    let models = inboard_models::list(&machine, &hub(folders));
    let text = if args.json { serde_json::to_string_pretty(&models)? } else { table(&models, &machine) };
    // In one write, so that a pipe into `head` is not closed halfway.
    io::stdout().write_all(format!("{text}\n").as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

pub fn pull(args: PullArgs, folders: &Folders) -> anyhow::Result<ExitCode> {
    let pulled = inboard_models::pull(&args.model, &hub(folders))?;
    writeln!(io::stdout(), "{}", pulled.path.display())?;
    Ok(ExitCode::SUCCESS)
}

fn table(models: &[Listed], machine: &Machine) -> String {
    let width = models.iter().map(|model| model.name.len()).max().unwrap_or(0);
    let row = |mark: &str, name: &str, size: &str, memory: &str, fits: &str, downloaded: &str| {
        format!("{mark:1} {name:width$}  {size:>8}  {memory:>8}  {fits:4}  {downloaded}\n")
    };
    let word = |yes| if yes { "yes" } else { "no" };
    let mut text = row("", "NAME", "SIZE", "MEMORY", "FITS", "DOWNLOADED");
    for model in models {
        let [size, memory] = [model.bytes, model.memory_bytes].map(|bytes| Gigabytes(bytes).to_string());
        let mark = if model.default { "*" } else { "" };
        text += &row(mark, &model.name, &size, &memory, word(model.fits), word(model.path.is_some()));
    }
    format!("{text}\nThis machine has {machine}. * runs when no model is named.")
}

#[cfg(test)]
mod tests {
    use inboard_models::Hub;

    use super::*;

    #[test]
    fn the_table_marks_what_fits_and_the_default() {
        let folder = tempfile::tempdir().unwrap();
        let machine = Machine { gpu_bytes: Some(12_000_000_000), ram_bytes: 0 };
        let table =
            table(&inboard_models::list(&machine, &Hub::from_variables(|_| None, folder.path())), &machine);
        assert!(table.contains("\n  qwen3.8-27b    16.5 GB   22.1 GB  no    no\n"), "{table}");
        assert!(table.contains("\n* qwen3.5-9b      5.9 GB    8.9 GB  yes   no\n"), "{table}");
        assert!(table.contains("12.0 GB of GPU memory"), "{table}");
    }
}
