//! Runs the manual's examples.

use crate::rig::with_rig;

#[test]
fn the_example_policy_passes_check_with_no_warning() {
    with_rig(|rig| {
        let page = include_str!("../../docs/policy.md");
        let (example, _) = page.split_once("```toml\n").unwrap().1.split_once("```").unwrap();
        rig.write("../team.toml", "");
        rig.write("corp-ca.pem", rig.authority.pem());
        rig.sh("mkdir ~/datasets ~/scratch").ok();
        rig.policy(example);
        let output = rig.sh("sandbox policy check");
        assert_eq!((output.status, output.stderr.as_str()), (0, ""));
        assert!(!output.stdout.contains("warning"), "{}", output.stdout);
    });
}

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    const SEPARATOR: &str = "=== next command";
    let mut steps: Vec<(&str, Vec<&str>)> = Vec::new();
    for block in include_str!("../../docs/tutorial.md").split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push((command, Vec::new())),
                None => steps.last_mut().unwrap().1.push(line),
            }
        }
    }
    assert!(steps.len() > 20);
    let script: String =
        steps.iter().map(|(command, _)| format!("{command}\necho '{SEPARATOR}'\n")).collect();
    with_rig(|rig| {
        let output = rig.sh(&format!("exec 2>&1\n{script}")).stdout;
        assert_eq!(output.matches(SEPARATOR).count(), steps.len(), "{output}");
        for ((command, expected), printed) in steps.iter().zip(output.split(SEPARATOR)) {
            let mut lines = printed.trim().lines();
            for pattern in expected.iter().filter(|line| **line != "...") {
                assert!(
                    lines.any(|line| fits(line, pattern)),
                    "{command}\nlacks: {pattern}\nin: {printed}"
                );
            }
            assert!(
                !expected.is_empty() || printed.trim().is_empty(),
                "{command}\nprinted: {printed}"
            );
        }
    });
}

/// Whether `line` is `pattern`, in which `...` stands for any text.
fn fits(line: &str, pattern: &str) -> bool {
    match pattern.split_once("...") {
        None => line == pattern,
        Some((start, rest)) => line.strip_prefix(start).is_some_and(|line| {
            (0..=line.len()).filter_map(|at| line.get(at..)).any(|end| fits(end, rest))
        }),
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    with_rig(|rig| {
        let script = r#"source <(sandbox completions bash); COMP_WORDS=(sandbox secret rev); COMP_CWORD=2
            _sandbox sandbox rev secret; echo "${COMPREPLY[@]}""#;
        rig.write("complete", script);
        assert_eq!(rig.sh("bash complete").ok(), "revoke");
    });
}
