//! Reads `[lens]`.

use anyhow::{Result, ensure};
use launcher::observe::{Files, Watch};
use proxy::Endpoint;
use secrets::Interval;

use super::document::Node;
use super::limits;
use crate::retention::Keep;

const LEAST_SIZE: u64 = 1 << 20;

#[derive(Default)]
pub struct Settings {
    files: Option<Files>,
    processes: Option<bool>,
    max_size: Option<u64>,
    pub keep: Keep,
    pub otlp: Option<Endpoint>,
}

impl Settings {
    pub fn watch(&self) -> Watch {
        Watch {
            processes: self.processes.unwrap_or(true),
            files: self.files.unwrap_or(Files::Writes),
        }
    }

    /// Whether the policy itself asks for events that only the observer gives.
    pub fn insists_on_watching(&self) -> bool {
        self.processes == Some(true) || self.files.is_some_and(|files| files != Files::Off)
    }

    pub fn max_size(&self) -> u64 {
        self.max_size.unwrap_or(lens::USUAL_CAP)
    }

    pub(super) fn read(&mut self, table: &Node<'_>) -> Result<()> {
        for field in table.fields(&["files", "processes", "max_size", "keep", "otlp"])? {
            match field.key {
                "files" => {
                    let files = field.string()?.try_map(|text| match *text {
                        "off" => Ok(Files::Off),
                        "writes" => Ok(Files::Writes),
                        "all" => Ok(Files::All),
                        _ => Err("files is \"off\", \"writes\" or \"all\""),
                    });
                    self.files = Some(files?.value);
                }
                "processes" => self.processes = Some(field.boolean()?),
                "max_size" => {
                    let expected = "expected a size of 1M or more, such as \"200M\" or \"4G\"";
                    let bytes =
                        field.string()?.try_map(|text| limits::size(text).ok_or(expected))?;
                    ensure!(bytes.value >= LEAST_SIZE, bytes.origin.error(expected));
                    self.max_size = Some(bytes.value);
                }
                "keep" if field.string()?.value == "forever" => self.keep = Keep::Forever,
                "keep" => {
                    let expected = "expected a time such as \"12h\" or \"90d\", or \"forever\"";
                    let time =
                        field.string()?.try_map(|text| text.parse::<Interval>().or(Err(expected)));
                    self.keep = Keep::For(time?.value.0);
                }
                _ => self.otlp = Some(field.parsed()?),
            }
        }
        Ok(())
    }
}
