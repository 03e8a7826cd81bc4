//! `sandbox allow`: adds rules to a policy file, and to the runs that use it.

use anyhow::Result;
use policy::{Project, check_rule, edit};

use crate::cli::AllowOptions;
use crate::output::say;

pub fn allow(options: &AllowOptions) -> Result<u8> {
    options.rules.iter().try_for_each(|rule| check_rule(rule))?;
    let project = Project::find()?;
    let personal = options.global.then(|| project.state.personal_policy());
    edit::add_rules(&project, personal.or(options.policy.clone()), &options.rules)?
        .into_iter()
        .for_each(say);
    Ok(0)
}
