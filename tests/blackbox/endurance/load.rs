//! Heavy but legitimate use, which no limit may refuse.

use std::time::{Duration, Instant};

use super::origin::MAX_STREAMS;
use super::{FLAGS, with_harness};
use crate::assert_has;
use crate::rig::PROJECT;

#[test]
fn thousands_of_connections_are_open_at_once_and_all_work() {
    with_harness(|harness| {
        let all = harness.size(5000, 10_000);
        // A tunnel takes two descriptors, and an intercepted connection only one. So the fewer
        // descriptors there are, the more of the connections are intercepted.
        let tunnels = (all - 100).min(harness.descriptors - all - 200);
        let code = format!(
            r#"
stage("before")
tunnels = []
for number in range({tunnels}):
    tunnels.append(plain(7000, "echo.example.com"))
    tunnels[-1].sendall(b"\0first")
    until(tunnels[-1], b"first")
others = [intercepted() for _ in range({all} - {tunnels})]
for number, tunnel in random.sample(list(enumerate(tunnels)), len(tunnels)):
    tunnel.sendall(b"%d." % number)
    assert until(tunnel, b".") == b"%d." % number
assert all(get(other) == (200, b"fine!") for other in others)
stage("open")
for connection in tunnels + others: connection.close()
stage("closed")"#
        );
        let run = harness.start(FLAGS, &code);
        let before = run.at_stage("before", || run.descriptors());
        let (memory, descriptors) = run.at_stage("open", || (run.memory(), run.descriptors()));
        run.at_stage("closed", || run.await_descriptors(before + 1));
        run.finish().ok();
        let counts = harness.counts();
        assert_eq!((counts.allowed, counts.results, counts.blocked.len()), (all, all, 0));
        assert!(descriptors >= all + tunnels && memory < 512.0, "{descriptors}, {memory} MiB");
        harness.report(format!(
            "{all} connections, {tunnels} of them tunnels: {memory:.0} MiB, {descriptors} descriptors"
        ));
    });
}

#[test]
fn streams_of_events_do_not_wait_for_each_other_and_share_connections() {
    with_harness(|harness| {
        let all = harness.size(300, 10_000);
        let code = format!(
            r#"
held = [events(intercepted()) for _ in range({all})]
stage("open")
for stream in held: until(stream, b"tick!")"#
        );
        let run = harness.start(FLAGS, &code);
        let memory = run.at_stage("open", || run.memory());
        run.finish().ok();
        let (counts, upstream) = (harness.counts(), harness.origin.connections());
        assert_eq!((counts.allowed, counts.blocked.len()), (all, 0));
        assert_eq!(upstream, all.div_ceil(MAX_STREAMS.into()));
        harness.report(format!(
            "{all} intercepted TLS connections, each with a stream of events: {memory:.0} MiB, {upstream} connections to the origin"
        ));
    });
}

#[test]
fn each_of_many_names_is_dialled_or_logged_as_blocked() {
    with_harness(|harness| {
        let all = harness.size(1000, 100_000);
        let code = format!(
            r#"
names = [f"n{{number}}.example.com" for number in range({all})]
found = {{name: look_up(name) for name in names}}
assert len(set(found.values()) - {{None}}) == {all}
random.shuffle(names)
for name in names:
    with socket.create_connection((found[name], 8080)) as connection:
        assert get(connection, "/ok", f"Host: {{name}}:8080\r\n") == (200, b"fine!")
stage("done")"#
        );
        let run = harness.start(FLAGS, &code);
        let (peak, descriptors) = run.at_stage("done", || (run.peak_memory(), run.descriptors()));
        run.finish().ok();
        assert_eq!((harness.counts().allowed, harness.origin.requests()), (all, all));
        assert!(descriptors < 350 && peak < 128.0, "{descriptors} descriptors, {peak} MiB");
        harness
            .report(format!("{all} names, each dialled: {peak:.0} MiB, {descriptors} descriptors"));

        let code = format!(
            "assert all(look_up(f'n{{number}}.example.org') for number in range({all}))\nstage('done')"
        );
        let (run, asked) = (harness.start(FLAGS, &code), harness.rig.dns_queries().len());
        let peak = run.at_stage("done", || run.peak_memory());
        run.finish().ok();
        assert_eq!(
            (harness.counts().blocked_for("dns: "), harness.rig.dns_queries().len()),
            (all, asked)
        );
        harness.report(format!("{all} unlisted names, each logged: {peak:.0} MiB"));
    });
}

#[test]
fn many_sandboxes_at_once_spend_one_stored_secret_exactly() {
    with_harness(|harness| {
        let (runs, each) = (harness.size(10, 50), harness.size(20, 400));
        let (all, granted) = (runs * each, runs * each * 3 / 4);
        harness.rig.store(&format!("--max-uses {granted}"));
        harness.write_client(&format!(
            r#"
import sys
connection = intercepted()
open(f"ready-{{sys.argv[1]}}", "w").close()
while not os.path.exists("go"): time.sleep(0.05)
for _ in range({each}):
    status, text = get(connection)
    assert status == 200 or b"is spent" in text, text"#
        ));
        let script = format!(
            "for n in $(seq {runs}); do
                (sandbox run --quiet --secret STORED@api.example.com:8443 -- python3 -SB client.py $n; echo $?) > out-$n 2>&1 &
            done
            eventually '[ $(ls | grep -c ready-) = {runs} ]'; sandbox ps --json | wc -l; touch go"
        );
        assert_eq!(harness.rig.sh(&script).ok(), runs.to_string());
        let started = Instant::now();
        harness.await_no_process();
        let seconds = started.elapsed().as_secs_f64();
        let ended = format!("eventually '[ $(cat out-* | wc -l) -ge {runs} ]'; sort -u out-*");
        assert_eq!(harness.rig.sh(&ended).ok(), "0");
        harness.rig.sh("sandbox lens verify --all").ok();
        let counts = harness.counts_by_lens("--all");
        assert_eq!((counts.allowed, harness.origin.keys()), (granted, granted));
        assert_eq!(counts.blocked_for("is spent"), all - granted);
        assert_has!(
            harness.rig.sh("sandbox secret show STORED").ok(),
            format!("0 of {granted} uses")
        );
        harness.report(format!(
            "{runs} sandboxes, {all} requests for {granted} uses of a stored secret: {seconds:.0} s"
        ));
    });
}

#[test]
fn memory_and_descriptors_stay_flat_and_the_log_has_each_request() {
    with_harness(|harness| {
        let tenth = harness.size(600, 100_000);
        // Half over HTTP/2, 50 at a time, and half over HTTP/1.1, 100 on each connection.
        let code = format!(
            r#"
for round in range(10):
    url = f"https://{{API}}:8443/ok/v1/items/[1-{{{tenth} // 2}}]"
    bodies = subprocess.check_output(curl("--http2", "-Z", "--no-progress-meter", url))
    assert bodies == b"fine!" * ({tenth} // 2)
    for _ in range({tenth} // 200):
        with random.choice([intercepted, plain])() as connection:
            connection.sendall(head("/ok/v1/items") * 100)
            until(connection, b"fine!", 100)
    stage(str(round))"#
        );
        let (run, started) = (harness.start(FLAGS, &code), Instant::now());
        let sample =
            |round: u8| run.at_stage(&round.to_string(), || (run.memory(), run.descriptors()));
        let samples: Vec<_> = (0..10).map(sample).collect();
        run.finish().ok();
        let (seconds, counts, all) = (started.elapsed().as_secs(), harness.counts(), 10 * tenth);
        assert_eq!(
            [counts.allowed, counts.results, harness.origin.requests(), harness.origin.keys()],
            [all; 4]
        );
        assert!(counts.blocked.is_empty() && counts.errors.is_empty(), "{counts:?}");
        let (first, last) = (samples[0], samples[9]);
        let is_flat = |&(memory, descriptors): &(f64, u64)| {
            memory < first.0 + 4.0 && descriptors < first.1 + 8
        };
        assert!(samples.iter().all(is_flat), "{samples:?}");
        let size = std::fs::metadata(format!("{PROJECT}/run/events")).unwrap().len();
        assert!(size / all * 1_000_000 < lens::DEFAULT_MAX_BYTES / 8 * 7, "{size} bytes of log");
        harness.report(format!(
            "{all} requests in {seconds} s, with a log of {} MiB: {:.1} MiB and {} descriptors after a tenth, {:.1} and {} at the end",
            size >> 20, first.0, first.1, last.0, last.1
        ));
    });
}

#[test]
fn a_huge_body_goes_each_way_through_intercepted_tls_in_little_memory() {
    with_harness(|harness| {
        let length = harness.size(70_000_000, 10_000_000_000);
        let code = format!(
            r#"
import shlex
def shell(line: str) -> None:
    assert int(subprocess.check_output(["bash", "-eo", "pipefail", "-c", line])) == {length}
for version in ["--http1.1", "--http2"]:
    start = shlex.join(curl(version))
    shell(f"{{start}} https://{{API}}:8443/down/{length} | wc -c")
    shell(f"head -c {length} /dev/zero | {{start}} -T - https://{{API}}:8443/up")
stage("done")"#
        );
        let (run, started) = (harness.start(FLAGS, &code), Instant::now());
        let peak = run.at_stage("done", || run.peak_memory());
        run.finish().ok();
        assert!(peak < 64.0, "{peak} MiB");
        assert_eq!((harness.origin.keys(), harness.counts().errors.len()), (4, 0));
        harness.report(format!(
            "{} MB each way, over HTTP/1.1 and again over HTTP/2, in {} s: {peak:.0} MiB",
            length / 1_000_000,
            started.elapsed().as_secs()
        ));
    });
}

#[test]
fn a_slow_reader_slows_the_writer() {
    with_harness(|harness| {
        // The kernel's buffers on the way can take tens of megabytes.
        const MAX_AHEAD_BYTES: u64 = 100_000_000;
        let code = format!(
            r#"
for version in ["--http1.1", "--http2"]:
    down = subprocess.Popen(curl(version, f"https://{{API}}:8443/down/9000000000"), stdout=-1)
    down.stdout.read(1)
    stage("stopped" + version)
    # This much can arrive only if the origin resumes sending.
    down.stdout.read(int(open("ahead").read()) + 1000000)
    down.kill()
    up = subprocess.Popen(curl(version, "-T-", f"https://{{API}}:8443/stall"), stdin=-1)
    sent = 0
    while select.select([], [up.stdin], [], 0.5 if sent > 1e6 else 100)[1]:
        sent += os.write(up.stdin.fileno(), bytes(4096))
        assert sent < {MAX_AHEAD_BYTES}
    up.kill()
    print(sent // 1000000, end=" ")
    stage("sent" + version)"#
        );
        let (run, mut before, mut figures) = (harness.start(FLAGS, &code), 0, Vec::new());
        for version in ["--http1.1", "--http2"] {
            run.at_stage(&format!("stopped{version}"), || {
                let mut ahead = 0;
                while ahead != harness.origin.sent() - before {
                    ahead = harness.origin.sent() - before;
                    assert!(ahead < MAX_AHEAD_BYTES);
                    std::thread::sleep(Duration::from_millis(500));
                }
                harness.rig.write("ahead", ahead.to_string());
                figures.push(ahead / 1_000_000);
            });
            before = run.at_stage(&format!("sent{version}"), || {
                assert!(run.peak_memory() < 64.0, "{} MiB", run.peak_memory());
                harness.origin.sent()
            });
        }
        harness.report(format!(
            "A reader that has stopped, over HTTP/1.1 and HTTP/2: the origin gets {figures:?} MB ahead, and a client [{}] MB",
            run.finish().ok().replace(' ', ", ")
        ));
    });
}
