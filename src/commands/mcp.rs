//! `inboard mcp`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use inboard_agent::mcp::{Mcp, McpConfig, ServerConfig, ServerReport};
use inboard_agent::settings::{self, Settings};
use inboard_protocol::printable;

use crate::folders::Folders;
use crate::process::{self, Mode};
use crate::{say, setup};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Add a server to Inboard's settings, or replace one
    Add(Box<Add>),
    /// Connect to each server, and show how that went
    List {
        /// Trust this folder's settings for this run
        #[arg(long)]
        trust: bool,
    },
    /// Remove a server from Inboard's settings
    Remove {
        /// Whose settings to change
        #[arg(short, long, default_value = "user")]
        scope: Scope,
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Add {
    name: String,
    /// The program to run, or the address of a streamable HTTP server
    #[arg(value_name = "COMMAND|URL")]
    target: String,
    /// The program's arguments. Everything from the first one on goes to the program
    #[arg(allow_hyphen_values = true)]
    args: Vec<String>,
    /// Whose settings to change
    #[arg(short, long, default_value = "user")]
    scope: Scope,
    /// [default: http for an address, and otherwise stdio]
    #[arg(short, long)]
    transport: Option<Transport>,
    /// A variable for the program
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair::<'='>)]
    env: Vec<(String, String)>,
    /// A header for each request
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = pair::<':'>)]
    header: Vec<(String, String)>,
    /// How long a call may take [default: 600000]
    #[arg(long, value_name = "MS")]
    timeout: Option<u64>,
    /// Run its tools without asking
    #[arg(long)]
    trust: bool,
    /// Offer only these tools
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    include_tools: Option<Vec<String>>,
    /// Leave out these tools
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    exclude_tools: Vec<String>,
    /// Qwen Code takes this; it has no effect
    #[arg(long = "description", hide = true)]
    _description: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Scope {
    User,
    Project,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Transport {
    Stdio,
    Http,
}

fn pair<const SEPARATOR: char>(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once(SEPARATOR).filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.ok_or_else(|| format!("write it as NAME{SEPARATOR}VALUE"))?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub fn run(args: Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let settings = setup::load_settings(folders, matches!(args, Args::List { trust: true }))?;
    let report = match args {
        Args::List { .. } => return list(&settings),
        Args::Add(add) => {
            let (name, scope) = (add.name.clone(), add.scope);
            let (existed, file) = save(&settings, scope, &name, Some(&add.server()?))?;
            format!("{} {name} in {}", if existed { "Replaced" } else { "Added" }, file.display())
        }
        Args::Remove { scope, name } => match save(&settings, scope, &name, None)? {
            (true, file) => format!("Removed {name} from {}", file.display()),
            (false, file) => {
                match settings.layers().iter().rfind(|it| !it.json["mcpServers"][&name].is_null()) {
                    Some(layer) => bail!(
                        "{name} is set in {}, not in {}; remove it there, or list it under mcp.excluded",
                        layer.path.display(),
                        file.display()
                    ),
                    None => bail!("{} has no server {name}", file.display()),
                }
            }
        },
    };
    writeln!(io::stdout(), "{}", printable(&report))?;
    Ok(ExitCode::SUCCESS)
}

impl Add {
    fn server(self) -> anyhow::Result<ServerConfig> {
        ensure!(!self.name.trim().is_empty(), "the server needs a name");
        let is_address = self.target.starts_with("http://") || self.target.starts_with("https://");
        let http = self.transport.map_or(is_address, |transport| transport == Transport::Http);
        ensure!(is_address || !http, "{} is not an http or https address", self.target);
        ensure!(
            !http || self.args.is_empty(),
            "an HTTP server takes no arguments, but got {}",
            self.args.join(" ")
        );
        let (http_url, command) = if http { (Some(self.target), None) } else { (None, Some(self.target)) };
        Ok(ServerConfig {
            command,
            args: self.args,
            env: self.env.into_iter().collect(),
            http_url,
            headers: self.header.into_iter().collect(),
            timeout: self.timeout,
            trust: self.trust,
            include_tools: self.include_tools,
            exclude_tools: self.exclude_tools,
            ..ServerConfig::default()
        })
    }
}

/// Whether the server was there before, and in which file.
fn save(
    before: &Settings,
    scope: Scope,
    name: &str,
    server: Option<&ServerConfig>,
) -> anyhow::Result<(bool, PathBuf)> {
    let Settings { folders, cwd, .. } = before;
    let folder = if scope == Scope::User { folders.config.clone() } else { cwd.join(".inboard") };
    let file = folder.join("settings.json");
    let existed = settings::save_mcp_server(&file, name, server)?;
    let after = setup::load_settings_in(cwd, folders, false)?;
    // The user's own change must not end the trust that they gave.
    if before.trusted && !after.trusted {
        settings::trust_store(folders).trust(cwd, &after.grants)?;
    } else if scope == Scope::Project {
        after.warnings.iter().for_each(say);
    }
    Ok((existed, file))
}

fn list(settings: &Settings) -> anyhow::Result<ExitCode> {
    settings.warnings.iter().for_each(say);
    let (config, environment) = (McpConfig::load(settings)?, setup::child_environment(settings)?);
    Ok(process::run(Mode::Foreground, async |run| {
        let mcp = Mcp::start(&config, settings.cwd.clone(), environment);
        run.cancelled().run_until_cancelled(mcp.settled()).await;
        let printed = write!(io::stdout(), "{}", printable(&listing(&config, &mcp.report())));
        mcp.shutdown().await;
        printed.is_err().into()
    }))
}

/// Shows no arguments, paths of addresses or headers, which can hold keys.
fn listing(config: &McpConfig, reports: &[ServerReport]) -> String {
    if config.servers().is_empty() {
        return "There are no MCP servers. `inboard mcp add` adds one.\n".into();
    }
    let line = |(name, server): (&String, &ServerConfig)| {
        let url = server.http_url.as_ref().or(server.url.as_ref()).and_then(|url| url::Url::parse(url).ok());
        let place = url.map(|url| url.origin().ascii_serialization()).or_else(|| server.command.clone());
        let state = reports.iter().find(|report| report.name == *name).map(ServerReport::summary);
        let state = state.unwrap_or_else(|| "left out by mcp.allowed or mcp.excluded".into());
        format!("{name} ({}): {state}\n", place.unwrap_or_default())
    };
    config.servers().iter().map(line).collect()
}
