//! The lens page: runs and their events, their changes with Undo, the Allow button, and the questions that wait.

mod allow;
mod approvals;
mod changes;
mod feed;
mod report;
mod server;

pub use feed::UnreadableLog;
pub use report::{ReportError, ReportFileError, report_html, save_report};
pub use server::{LensServer, ListenError};
