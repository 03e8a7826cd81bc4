//! The flags of `sandbox lens`.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
#[command(
    override_usage = "sandbox lens [RUN] [OPTIONS]\n       sandbox lens runs [OPTIONS]\n       sandbox lens verify [RUN] [--log FILE] [--all] [--hash HEX]"
)]
pub struct LensOptions {
    /// A run's ID or its first characters, `runs` to list the runs, or `verify` to check that a log
    /// is unchanged [default: the latest run]
    pub run: Option<String>,
    /// The RUN of `sandbox lens verify RUN`
    #[arg(hide = true)]
    pub run_to_verify: Option<String>,
    /// Read the log in FILE, as written by `sandbox run --log`
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Read the logs of all runs
    #[arg(long, conflicts_with_all = ["log", "follow", "hash"])]
    pub all: bool,
    /// Print JSON, one object per line
    #[arg(long)]
    pub json: bool,
    /// Show totals for each host, what was blocked, and how to allow it
    #[arg(long, conflicts_with = "follow")]
    pub summary: bool,
    /// Show each program under the one that started it
    #[arg(long, conflicts_with_all = ["follow", "json", "summary"])]
    pub tree: bool,
    /// Send the events to an OTLP/HTTP collector
    #[arg(long, value_name = "URL", conflicts_with_all = ["follow", "json", "summary", "tree"])]
    pub otlp: Option<lens::otlp::Endpoint>,
    /// With verify: the hash that the log must end with, from `sandbox trail --runs` on the machine
    /// that made the run
    #[arg(long, value_name = "HEX")]
    pub hash: Option<String>,
    #[command(flatten)]
    pub filters: Filters,
    /// Keep printing until the run ends
    #[arg(long, short)]
    pub follow: bool,
    #[command(flatten)]
    pub page: PageOptions,
}

#[derive(Args)]
#[group(id = "page", conflicts_with_all = ["run_to_verify", "all", "json", "summary", "tree", "otlp", "hash", "filters", "follow"])]
pub struct PageOptions {
    /// Show the runs in a browser: serve a page on this machine, and print its link
    #[arg(long)]
    pub web: bool,
    /// The port for --web [default: a free one]
    #[arg(long, requires = "web", conflicts_with = "html")]
    pub port: Option<u16>,
    /// Write a report of the run as one HTML file, to FILE or to standard output
    #[arg(long, value_name = "FILE", conflicts_with = "web")]
    pub html: Option<Option<PathBuf>>,
}

#[derive(Args, Clone)]
#[group(id = "filters")]
pub struct Filters {
    /// Show only this kind of event; repeatable
    #[arg(long, help_heading = FILTERS, value_delimiter = ',', value_parser = ["run", "network", "result", "process", "file", "tool"])]
    pub kind: Vec<String>,
    /// Show only allowed events, or only blocked ones
    #[arg(long, help_heading = FILTERS, ignore_case = true, value_parser = ["allowed", "blocked"])]
    pub action: Option<String>,
    /// The same as --action blocked
    #[arg(long, help_heading = FILTERS, conflicts_with = "action")]
    pub blocked: bool,
    /// Show only calls to HOST, HOST:PORT or a pattern such as '*.example.com'; repeatable
    #[arg(long, help_heading = FILTERS)]
    pub host: Vec<String>,
    /// Show only calls that carried this secret or its placeholder; repeatable
    #[arg(long, help_heading = FILTERS, value_name = "NAME")]
    pub secret: Vec<String>,
    /// Show only the events of the program with this name or process ID; repeatable
    #[arg(long, help_heading = FILTERS, value_name = "NAME")]
    pub process: Vec<String>,
    /// Show only events since WHEN: an age such as 10m, a time such as 14:30, or a date such as
    /// 2026-01-05
    #[arg(long, help_heading = FILTERS, value_name = "WHEN")]
    pub since: Option<String>,
    /// Show only events up to WHEN, which is written as for --since
    #[arg(long, help_heading = FILTERS, value_name = "WHEN")]
    pub until: Option<String>,
}

const FILTERS: &str = "Filters";
