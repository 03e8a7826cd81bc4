//! Adapts the user's rules for rewriting URLs (`url.BASE.insteadOf`) to a sandbox.

use secrets::keyfile;

use super::host::Host;
use crate::git::config::Setting;
use crate::ssh;

/// Returns the rule as it is inside, or `None` if it could only break a URL that works there.
pub fn adapt(host: &Host<'_>, rule: Setting) -> Option<Setting> {
    let mut base = without_login(rule.subsection.as_deref()?);
    // git applies only one rule to a URL, so a preset's rule would not apply after the user's.
    for git in host.policy.presets.iter().filter_map(|applied| applied.preset.git.as_ref()) {
        let rests = git.instead_of.iter().filter_map(|start| base.strip_prefix(start));
        if let Some(rest) = rests.min_by_key(|rest| rest.len()) {
            base = format!("{}/{rest}", git.url);
        }
    }
    if is_http(&rule.value) && is_ssh(&base) && ssh::agent_inside(host.view).is_none() {
        return None;
    }
    Some(Setting { subsection: Some(base.into()), ..rule })
}

fn without_login(url: &str) -> String {
    let stripped = url.split_once("://").filter(|_| is_http(url)).and_then(|(scheme, rest)| {
        let end_of_login = keyfile::login_of_url(url)?.len();
        Some(format!("{scheme}://{}", &rest[end_of_login + 1..]))
    });
    stripped.unwrap_or(url.into())
}

fn is_http(url: &str) -> bool {
    url.starts_with("https://") || url.starts_with("http://")
}

/// Without a scheme, git takes `host:path` for SSH, and `helper::address` for a remote helper.
fn is_ssh(url: &str) -> bool {
    match url.split_once("://") {
        Some((scheme, _)) => ["ssh", "git+ssh", "ssh+git"].contains(&scheme),
        None => url
            .split_once(':')
            .is_some_and(|(host, path)| !host.contains('/') && !path.starts_with(':')),
    }
}
