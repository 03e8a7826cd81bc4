//! A workspace's policy counts only as the user has trusted it.

use std::fs;

use common::POLICY_FILE;

use super::Fixture;
use crate::trust::{OnUntrusted, Problem, Review, TrustError};
use crate::{Flags, RunSpec, SpecError, edit};

fn problem(fixture: &Fixture) -> Option<Problem> {
    match RunSpec::compile(fixture.project.clone(), Flags::default(), OnUntrusted::Refuse) {
        Ok(_) => None,
        Err(SpecError::Trust(TrustError::Untrusted { problem, .. })) => Some(problem),
        Err(error) => panic!("{error}"),
    }
}

fn trust(fixture: &Fixture) {
    Review::for_trusting(&fixture.project, None).unwrap().accept(&fixture.project.state).unwrap();
    assert_eq!(problem(fixture), None);
}

#[test]
fn a_new_a_changed_and_a_missing_policy_each_need_trust() {
    let fixture = Fixture::new();
    assert_eq!(problem(&fixture), None);

    fixture.write(POLICY_FILE, "extends = ['base.toml']");
    fixture.write("base.toml", "");
    assert_eq!(problem(&fixture), Some(Problem::New));
    trust(&fixture);

    fixture.write("base.toml", "# a comment");
    assert_eq!(problem(&fixture), Some(Problem::NamedFileChanged));
    trust(&fixture);

    fixture.write(POLICY_FILE, "");
    assert_eq!(problem(&fixture), Some(Problem::Changed));
    trust(&fixture);

    fs::remove_file(fixture.path(POLICY_FILE)).unwrap();
    assert_eq!(problem(&fixture), Some(Problem::Missing));
    trust(&fixture);
}

#[test]
fn a_record_as_the_first_release_wrote_it_still_counts() {
    let fixture = Fixture::with_policy("# mine\n");
    let path = fixture.path(POLICY_FILE);
    let record = fixture.project.state.trust_record(&path);
    fs::create_dir_all(record.parent().unwrap()).unwrap();
    let released = format!(r##"{{"v":1,"files":{{"{}":"# mine\n"}}}}"##, path.display());
    fs::write(&record, &released).unwrap();
    assert_eq!(problem(&fixture), None);
    trust(&fixture);
    assert_eq!(fs::read_to_string(record).unwrap(), released);
}

#[test]
fn only_a_yes_makes_a_policy_trusted() {
    let fixture = Fixture::with_policy("");
    let answer = |answer| {
        RunSpec::compile(
            fixture.project.clone(),
            Flags::default(),
            OnUntrusted::Ask(&|_| Ok(answer)),
        )
    };
    assert!(matches!(answer(false), Err(SpecError::Trust(TrustError::Declined))));
    // A warning trusts nothing either.
    fixture.spec();
    assert_eq!(problem(&fixture), Some(Problem::New));
    assert!(answer(true).is_ok());
    assert_eq!(problem(&fixture), None);
}

#[test]
fn an_edit_keeps_trust_and_grants_none() {
    let fixture = Fixture::with_policy("");
    let allow = || edit::add_rules(&fixture.project, None, &["a.test".into()]);
    assert!(allow().is_err());
    trust(&fixture);
    allow().unwrap();
    assert_eq!(problem(&fixture), None);
}
