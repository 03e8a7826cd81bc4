//! The manual says what is so.

use std::fs;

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
fn each_promise_names_tests_that_exist() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/blackbox")).unwrap();
    let code: String = files.flat_map(|file| fs::read_to_string(file.unwrap().path())).collect();
    let paragraphs = include_str!("../../docs/security.md").split("\n\n");
    let lists: Vec<_> = paragraphs.filter_map(|text| text.strip_prefix("Tests: ")).collect();
    assert_eq!(lists.len(), 6);
    for name in lists.iter().flat_map(|list| list.split('`').skip(1).step_by(2)) {
        assert!(code.contains(&format!("#[test]\nfn {name}()")), "there is no test {name}");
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
