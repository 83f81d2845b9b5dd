//! What the user's settings say about the built-in tools.

use crate::settings::{Settings, SettingsError};

pub(super) const MAX_TIMEOUT_MS: u64 = 600_000;
/// Stands in for a limit that the user has lifted.
const NO_LIMIT: usize = 4 << 20;

/// How much of a result the model gets. `None` leaves it to each tool.
#[derive(Debug, Clone, Copy, Default)]
pub struct OutputLimits {
    pub bytes: Option<usize>,
    pub lines: Option<usize>,
}

impl OutputLimits {
    pub(super) fn bytes_of_files(self) -> usize {
        self.bytes.unwrap_or(25_000)
    }

    pub(super) fn lines_of_files(self) -> usize {
        self.lines.unwrap_or(1000)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct ToolSettings {
    pub output: OutputLimits,
    pub timeout_ms: u64,
    pub respect_git_ignore: bool,
    pub respect_qwen_ignore: bool,
}

impl Default for ToolSettings {
    fn default() -> Self {
        Self {
            output: OutputLimits::default(),
            timeout_ms: 120_000,
            respect_git_ignore: true,
            respect_qwen_ignore: true,
        }
    }
}

impl ToolSettings {
    pub fn load(settings: &Settings) -> Result<Self, SettingsError> {
        // Zero or less lifts a limit, as far as it can be lifted.
        let limit = |key, most: usize| {
            let number = settings.get::<f64>(key)?;
            Ok::<_, SettingsError>(
                number.map(|number| if number < 1.0 { most } else { most.min(number as usize) }),
            )
        };
        let timeout = limit("tools.shell.defaultTimeoutMs", MAX_TIMEOUT_MS as usize)?;
        Ok(Self {
            output: OutputLimits {
                bytes: limit("tools.truncateToolOutputThreshold", NO_LIMIT)?,
                lines: limit("tools.truncateToolOutputLines", NO_LIMIT)?,
            },
            timeout_ms: timeout.map_or(Self::default().timeout_ms, |ms| ms as u64),
            respect_git_ignore: settings.get("context.fileFiltering.respectGitIgnore")? != Some(false),
            respect_qwen_ignore: settings.get("context.fileFiltering.respectQwenIgnore")? != Some(false),
        })
    }
}
