//! Times the filtering of a log of a million events, with `sandbox lens` and with jq.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::Result;

use crate::measure::{Bench, compare_times, run_to_end};
use crate::namespace::SANDBOX;

const EVENTS: u64 = 1_000_000;
const JQ: &str = r#"-c select(.host=="h7.example.com") events"#;
/// The flags to time. The events are a millisecond apart, so the two time ranges select 100,000 and
/// 60,000 events.
const VIEWS: [&str; 7] = [
    "--json --host h7.example.com",
    "--host h7.example.com",
    "--blocked",
    "--since 2026-01-05T10:15:00Z",
    "--json --since 2026-01-05T10:08:00Z --until 2026-01-05T10:09:00Z",
    "--json",
    "--summary",
];

pub fn run(bench: &Bench) -> Result<()> {
    let mut log = BufWriter::new(File::create(bench.project.join("events"))?);
    for seq in 1..=EVENTS {
        let (minute, second, host) = (seq / 60_000, seq / 1000 % 60, seq / 10 % 50);
        let actor = r#""pid":42,"process":"node","by":1"#;
        let call = format!(
            r#""protocol":"https","host":"h{host}.example.com","port":443,"method":"GET","path":"/v1/items/{seq}",{actor}"#
        );
        let fields = match seq % 10 {
            1 => format!(
                r#""process","action":"Allowed","path":"/usr/bin/git","command":["git","status"],"cwd":"/srv/app","parent":2,{actor}"#
            ),
            2 | 4 => format!(
                r#""network","action":"Allowed",{call},"rule":"*.example.com","secrets":["TOKEN"]"#
            ),
            3 | 5 => format!(
                r#""result","of":{},"status":200,"bytes_sent":0,"bytes_received":512,"duration_ms":41"#,
                seq - 1
            ),
            6 => format!(r#""network","action":"Blocked",{call},"reason":"no rule allows it""#),
            _ => format!(
                r#""file","action":"Allowed","op":"create","path":"/srv/app/src/{seq}.ts","rule":"workspace",{actor}"#
            ),
        };
        let time = format!("2026-01-05T10:{minute:02}:{second:02}.{:03}Z", seq % 1000);
        writeln!(
            log,
            r#"{{"v":1,"seq":{seq},"time":"{time}","run":"k3f9x2","kind":{fields},"hash":"{seq:064x}"}}"#
        )?;
    }
    log.flush()?;

    let lens = |view: &str| format!("lens --log events {view}");
    let ours =
        VIEWS.map(|view| (format!("sandbox {}", lens(view)), bench.command(SANDBOX, &lens(view))));
    let contenders = [(format!("jq {JQ}"), bench.command("jq", JQ))].into_iter().chain(ours);
    compare_times(&format!("Reading {EVENTS} events"), 3, contenders.collect(), || Ok(()))?;
    for view in VIEWS {
        let mut measured = bench.command("time", "--format %M --output memory");
        run_to_end(measured.arg(SANDBOX).args(lens(view).split(' ')))?;
        let kilobytes: f64 = fs::read_to_string(bench.project.join("memory"))?.trim().parse()?;
        println!("{:8.1} MiB at most  sandbox {}", kilobytes / 1024.0, lens(view));
    }
    Ok(())
}
