//! Well-known issuers of keys. Nothing that an agent says ever becomes a link on the page.

use netpolicy::Pattern;
use secrets::Name;

pub struct Provider {
    pub title: &'static str,
    /// A word of the names that its keys go by.
    words: &'static [&'static str],
    hosts: &'static [&'static str],
    /// Those that no other issuer uses.
    prefixes: &'static [&'static str],
    /// Those that prove nothing.
    shared_prefixes: &'static [&'static str],
    shortest: usize,
    /// Where a key is made.
    pub link: &'static str,
}

#[rustfmt::skip]
static PROVIDERS: [Provider; 17] = [
    provider("Anthropic", &["ANTHROPIC", "CLAUDE"], &["api.anthropic.com"], &["sk-ant-"], &[], 40,
        "https://console.anthropic.com/settings/keys"),
    provider("OpenAI", &["OPENAI"], &["api.openai.com"], &["sk-proj-", "sk-svcacct-", "sk-admin-"], &["sk-"], 40,
        "https://platform.openai.com/api-keys"),
    provider("Google", &["GEMINI"], &["**.googleapis.com"], &["AIza"], &["AQ."], 39,
        "https://aistudio.google.com/apikey"),
    provider("OpenRouter", &["OPENROUTER"], &["openrouter.ai"], &["sk-or-"], &[], 40,
        "https://openrouter.ai/settings/keys"),
    provider("Groq", &["GROQ"], &["api.groq.com"], &["gsk_"], &[], 40,
        "https://console.groq.com/keys"),
    provider("xAI", &["XAI"], &["api.x.ai"], &["xai-"], &[], 40,
        "https://console.x.ai"),
    provider("DeepSeek", &["DEEPSEEK"], &["api.deepseek.com"], &[], &["sk-"], 30,
        "https://platform.deepseek.com/api_keys"),
    provider("Mistral", &["MISTRAL"], &["*.mistral.ai"], &[], &[], 30,
        "https://console.mistral.ai/api-keys"),
    provider("GitHub", &["GITHUB", "GH"], &["github.com", "*.github.com", "*.githubusercontent.com"],
        &["github_pat_", "ghp_", "gho_", "ghu_", "ghs_"], &[], 40,
        "https://github.com/settings/personal-access-tokens/new"),
    provider("GitLab", &["GITLAB"], &["gitlab.com"], &["glpat-"], &[], 26,
        "https://gitlab.com/-/user_settings/personal_access_tokens"),
    provider("Stripe", &["STRIPE"], &["*.stripe.com"], &["rk_live_", "rk_test_"], &["sk_live_", "sk_test_"], 30,
        "https://dashboard.stripe.com/apikeys"),
    provider("Slack", &["SLACK"], &["slack.com", "*.slack.com"], &["xoxb-", "xoxp-", "xapp-", "xoxe."], &[], 30,
        "https://api.slack.com/apps"),
    provider("Linear", &["LINEAR"], &["api.linear.app"], &["lin_api_", "lin_oauth_"], &[], 40,
        "https://linear.app/settings/account/security"),
    provider("Notion", &["NOTION"], &["api.notion.com"], &["ntn_"], &["secret_"], 40,
        "https://www.notion.so/profile/integrations"),
    provider("Sentry", &["SENTRY"], &["sentry.io", "*.sentry.io"], &["sntryu_", "sntrys_"], &[], 40,
        "https://sentry.io/settings/account/api/auth-tokens/"),
    provider("SendGrid", &["SENDGRID"], &["api.sendgrid.com", "api.eu.sendgrid.com"], &["SG."], &[], 60,
        "https://app.sendgrid.com/settings/api_keys"),
    provider("AWS", &["AWS"], &["**.amazonaws.com", "**.api.aws"], &[], &[], 20,
        "https://console.aws.amazon.com/iam/home#/security_credentials"),
];

type Texts = &'static [&'static str];

const fn provider(
    title: &'static str,
    words: Texts,
    hosts: Texts,
    prefixes: Texts,
    shared_prefixes: Texts,
    shortest: usize,
    link: &'static str,
) -> Provider {
    Provider { title, words, hosts, prefixes, shared_prefixes, shortest, link }
}

impl Provider {
    /// Whose key is asked for, going by its name, or else by its hosts.
    pub fn expected(name: &Name, hosts: &[Pattern]) -> Option<&'static Self> {
        let is_named = |own: &&Self| name.as_str().split('_').any(|word| own.words.contains(&word));
        let is_host = |own: &&Self| !hosts.is_empty() && hosts.iter().all(|host| own.owns(host));
        PROVIDERS.iter().find(is_named).or_else(|| PROVIDERS.iter().find(is_host))
    }

    pub fn of_value(value: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|own| own.prefixes.iter().any(|prefix| value.starts_with(prefix)))
    }

    /// The warning for a key of its own that is headed elsewhere.
    pub fn stray(&self, hosts: &[Pattern]) -> Option<String> {
        let (title, host) = (self.title, hosts.iter().find(|host| !self.owns(host))?);
        Some(format!(
            "This looks like a key for {title}, and {host} is not a host of {title}. Whoever runs that host would get the key."
        ))
    }

    /// Only a warning, since issuers change their formats.
    pub fn misfit(&self, value: &str) -> Option<String> {
        let (title, prefixes) = (self.title, [self.prefixes, self.shared_prefixes].concat());
        if !prefixes.is_empty() && !prefixes.iter().any(|prefix| value.starts_with(prefix)) {
            Some(format!("{title} keys usually start with {}", prefixes.join(" or ")))
        } else if value.len() < self.shortest {
            Some(format!("{title} keys are longer than this. Was it cut short?"))
        } else {
            None
        }
    }

    fn owns(&self, host: &Pattern) -> bool {
        let mut own = self.hosts.iter().flat_map(|own| format!("{own}:*").parse::<Pattern>());
        own.any(|own| own.covers(host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_provider_is_found_by_its_names_its_hosts_and_its_prefixes() {
        let title = |found: Option<&Provider>| found.map(|own| own.title);
        let name = |word: &str| format!("{word}_KEY").parse().unwrap();
        for own in &PROVIDERS {
            let hosts: Vec<Pattern> = own.hosts.iter().map(|host| host.parse().unwrap()).collect();
            let by_name = own.words.iter().map(|word| Provider::expected(&name(word), &[]));
            let by_value = own.prefixes.iter().map(|prefix| Provider::of_value(prefix));
            let mut all = by_name.chain(by_value).chain([Provider::expected(&name("A"), &hosts)]);
            assert!(all.all(|found| title(found) == Some(own.title)), "{}", own.title);
            assert!(own.stray(&hosts).is_none() && own.link.starts_with("https://"));
            let lookalike = format!("{}.example.com", hosts[0]).parse().unwrap();
            assert!(own.stray(&[lookalike]).is_some());
        }
    }
}
