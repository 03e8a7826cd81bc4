//! `sandbox allow`: adds rules to a policy file, and to the runs that use it.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use netpolicy::{Effect, Rule};

use super::live;
use crate::cli::AllowOptions;
use crate::message::{say, shown};
use crate::policy::{check_rule, edit};
use crate::project::Project;

pub fn allow(options: &AllowOptions) -> Result<u8> {
    options.rules.iter().try_for_each(|rule| check_rule(rule))?;
    add(&Project::find()?, options.policy.clone(), &options.rules)?.into_iter().for_each(say);
    Ok(0)
}

/// Adds to the named file, or else to the workspace's. Returns what there is to tell the user.
pub fn add(project: &Project, file: Option<PathBuf>, rules: &[String]) -> Result<Vec<String>> {
    let (mut new, mut messages) = (Vec::new(), Vec::new());
    let path = edit::change(project, file, |policy, path, document| {
        for text in rules {
            let rule = Rule::parse(text, Effect::Allow)
                .map_err(|error| anyhow!("{}: {error}", lens::shell_words(&[text])))?;
            if let Some(deny) = policy.network.deny.iter().find(|deny| deny.covers(&rule)) {
                bail!(
                    "\"{rule}\" would have no effect, as deny has \"{deny}\": edit {}",
                    shown(path)
                );
            } else if policy.network.allow.contains(&rule) {
                messages.push(format!("\"{rule}\" is allowed already"));
            } else if !new.contains(&rule.to_string()) {
                new.push(rule.to_string());
            }
        }
        new.iter().try_for_each(|rule| edit::allow(document, rule))
    })?;
    for rule in &new {
        crate::trail::note(&project.state, "allow", rule, &format!("in {}", shown(&path)));
    }
    if !new.is_empty() {
        messages.push(format!("allowed {} in {}", new.join(", "), shown(&path)));
    }
    Ok([messages, live::tell(&project.state, &path)?].concat())
}
