//! The settings that win over every config. They go inside as `GIT_CONFIG_PARAMETERS`.
//!
//! git reads that variable last, after `GIT_CONFIG_COUNT`. Gemini CLI's shell uses the latter to
//! empty the list of credential helpers, and a preset's helper must survive that.

use policy::Policy;

/// Each item has the form `name=value`.
pub fn of_presets(policy: &Policy) -> Vec<String> {
    let mut settings = Vec::new();
    for applied in &policy.presets {
        let Some(git) = &applied.preset.git else { continue };
        let secret = applied.credential.as_ref().filter(|name| policy.secrets.contains_key(name));
        let placeholder = secret.map(|name| name.placeholder()).unwrap_or_default();
        let (url, helper) = (&git.url, git.helper.replace("{placeholder}", &placeholder));
        settings.push(format!("credential.{url}.helper={helper}"));
        settings.extend(git.instead_of.iter().map(|start| format!("url.{url}/.insteadOf={start}")));
    }
    settings
}

/// `None` if there are no settings.
pub fn to_variable(settings: &[String]) -> Option<String> {
    let quoted = settings.iter().map(|setting| quote(setting));
    quoted.reduce(|text, next| format!("{text} {next}"))
}

/// Quotes a word for a shell, in the only way that git accepts in the variable.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
