//! Only the terminal's own palette, and no backgrounds, so that light and dark themes both work.

use inboard_protocol::ApprovalMode;
use ratatui::style::Style;

pub const PLAIN: Style = Style::new();
pub const MUTED: Style = Style::new().dim();
pub const STRONG: Style = Style::new().bold();
pub const ACCENT: Style = Style::new().cyan();
pub const GOOD: Style = Style::new().green();
/// For marks. Words are hard to read in yellow on a light background.
pub const WARNING: Style = Style::new().yellow();
pub const BAD: Style = Style::new().red();
pub const SHELL: Style = Style::new().magenta();

pub fn mode(mode: ApprovalMode) -> Style {
    match mode {
        ApprovalMode::Plan => Style::new().blue(),
        ApprovalMode::Default => PLAIN,
        ApprovalMode::AutoEdit => GOOD,
        ApprovalMode::Auto => ACCENT,
        ApprovalMode::Yolo => BAD,
    }
}
