//! Reads `[approvals]`.

use std::time::Duration;

use anyhow::Result;
use secrets::Interval;

use super::document::Node;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Approvals {
    pub timeout: Interval,
    /// Whether a tool marked "ask" may be called when nobody is there to ask.
    pub allows_unattended_tools: bool,
    pub builtin_tools: bool,
}

impl Default for Approvals {
    fn default() -> Self {
        let timeout = Interval(Duration::from_secs(120));
        Self { timeout, allows_unattended_tools: false, builtin_tools: true }
    }
}

impl Approvals {
    pub(super) fn read(&mut self, table: &Node<'_>) -> Result<()> {
        for field in table.fields(&["timeout", "unattended_tools", "builtin_tools"])? {
            match field.key {
                "timeout" => {
                    let time = |text: &&str| {
                        let time = text.parse::<Interval>().ok();
                        time.filter(|time| time.0 <= LONGEST_TIMEOUT)
                            .ok_or("expected a time of up to a day, such as \"30s\" or \"10m\"")
                    };
                    self.timeout = field.string()?.try_map(time)?.value;
                }
                "unattended_tools" => {
                    self.allows_unattended_tools = field.is_second_of(["deny", "allow"])?
                }
                _ => self.builtin_tools = field.boolean()?,
            }
        }
        Ok(())
    }
}
