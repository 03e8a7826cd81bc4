//! The table of issuers.
//!
//! A format matches shorter strings than real keys. So it still finds a key that was cut
//! short, and a shorter kind of key from the same issuer.

use super::provider::Evidence::{self, Distinctive, Labelled, Shared, Unmistakable};
use super::provider::{Format, Provider, Texts};

const ALPHANUMERIC_20: &str = r"[[:alnum:]]{20}\w*";
const ALPHANUMERIC_30: &str = r"[[:alnum:]]{30,}";
const URL_SAFE_20: &str = r"[\w-]{20,}";
const URL_SAFE_30: &str = r"[\w-]{30,}";
const BASE64_40: &str = r"[\w/+]{40,}=*";

#[rustfmt::skip]
pub(crate) static PROVIDERS: &[Provider] = &[
    provider("Anthropic", &[
        format(&["sk-ant-api", "sk-ant-oat", "sk-ant-ort", "sk-ant-admin"], r"\d\d-[\w-]{16,}", Unmistakable),
        format(&["sk-ant-"], URL_SAFE_20, Distinctive),
    ]).other_prefixes(&["sk-ant-api03-", "sk-ant-oat01-"]).variable_words(&["ANTHROPIC", "CLAUDE"], 40)
        .hosts_and_link(&["api.anthropic.com"], "https://platform.claude.com/settings/keys"),
    provider("OpenAI", &[
        format(&["sk-proj-", "sk-svcacct-", "sk-admin-", "sk-None-"], URL_SAFE_20, Distinctive),
        format(&["sk-"], r"[[:alnum:]]{20}[\w-]*", Shared),
    ]).variable_words(&["OPENAI"], 40).hosts_and_link(&["api.openai.com"], "https://platform.openai.com/api-keys"),
    provider("Google", &[
        format(&["AIza", "AQ."], URL_SAFE_30, Distinctive),
        format(&["ya29.", "ya29.c.", "GOCSPX-", "1//0"], r"[\w-]{24,}", Distinctive),
    ]).variable_words(&["GEMINI", "GOOGLE"], 35).hosts_and_link(&["**.googleapis.com"], "https://aistudio.google.com/apikey"),
    provider("OpenRouter", &[format(&["sk-or-v1-"], URL_SAFE_20, Distinctive)])
        .other_prefixes(&["sk-or-"]).variable_words(&["OPENROUTER"], 40).hosts_and_link(&["openrouter.ai"], "https://openrouter.ai/settings/keys"),
    provider("Groq", &[format(&["gsk_"], ALPHANUMERIC_30, Distinctive)])
        .variable_words(&["GROQ"], 40).hosts_and_link(&["api.groq.com"], "https://console.groq.com/keys"),
    provider("xAI", &[format(&["xai-"], r"\w{40,}", Distinctive)])
        .variable_words(&["XAI"], 40).hosts_and_link(&["api.x.ai"], "https://console.x.ai"),
    provider("DeepSeek", &[])
        .other_prefixes(&["sk-"]).variable_words(&["DEEPSEEK"], 30).hosts_and_link(&["api.deepseek.com"], "https://platform.deepseek.com/api_keys"),
    provider("Mistral", &[format(&["mstrl_"], URL_SAFE_20, Distinctive)])
        .other_prefixes(&[""]).variable_words(&["MISTRAL"], 30).hosts_and_link(&["*.mistral.ai"], "https://console.mistral.ai/api-keys"),
    provider("GitHub", &[
        format(&["github_pat_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_"], ALPHANUMERIC_20, Unmistakable),
        // An installation's token can also be the app's ID and a JWT.
        format(&["ghs_"], r"\d+_[\w.-]{30,}", Unmistakable),
    ]).variable_words(&["GITHUB", "GH"], 40)
        .hosts_and_link(&["github.com", "*.github.com", "*.githubusercontent.com"], "https://github.com/settings/personal-access-tokens/new"),
    provider("GitLab", &[format(
        &["glpat-", "gldt-", "glrt-", "glrtr-", "glcbt-", "glptt-", "glft-", "glimt-", "gloas-", "glsoat-", "glffct-",
          "glagent-", "glwt-", "GR1348941"],
        // Newer tokens end in a version and a checksum.
        r"[\w-]{20,}(\.[0-9a-z]{2}\.[0-9a-z]{9}|\.[0-9a-z]{9})?",
        Unmistakable,
    )]).variable_words(&["GITLAB"], 26).hosts_and_link(&["gitlab.com"], "https://gitlab.com/-/user_settings/personal_access_tokens"),
    provider("Stripe", &[
        format(&["sk_live_", "sk_test_", "sk_prod_", "sk_org_", "whsec_"], r"[[:alnum:]]{16,}", Shared),
        format(&["rk_live_", "rk_test_"], r"[[:alnum:]]{16,}", Distinctive),
    ]).variable_words(&["STRIPE"], 30).hosts_and_link(&["*.stripe.com"], "https://dashboard.stripe.com/apikeys"),
    provider("Slack", &[
        format(&["xoxb-", "xoxp-", "xapp-", "xoxe-", "xoxa-", "xoxc-", "xoxo-", "xoxr-", "xoxs-"], r"\d[[:alnum:]-]{9,}", Unmistakable),
        format(&["hooks.slack.com/services/", "hooks.slack.com/workflows/", "hooks.slack.com/triggers/"], r"[[:alnum:]/]{20,}", Distinctive),
    ]).other_prefixes(&["xoxe."]).variable_words(&["SLACK"], 30).hosts_and_link(&["slack.com", "*.slack.com"], "https://api.slack.com/apps"),
    provider("Linear", &[format(&["lin_api_", "lin_oauth_"], ALPHANUMERIC_30, Distinctive)])
        .variable_words(&["LINEAR"], 40).hosts_and_link(&["api.linear.app"], "https://linear.app/settings/account/security"),
    provider("Notion", &[format(&["ntn_"], ALPHANUMERIC_30, Distinctive), format(&["secret_"], r"[[:alnum:]]{43,}", Shared)])
        .variable_words(&["NOTION"], 40).hosts_and_link(&["api.notion.com"], "https://www.notion.so/profile/integrations"),
    provider("Sentry", &[format(&["sntryu_", "sntrys_", "sntrya_", "sntryi_"], r"[\w/+=]{40,}", Distinctive)])
        .variable_words(&["SENTRY"], 40).hosts_and_link(&["sentry.io", "*.sentry.io"], "https://sentry.io/settings/account/api/auth-tokens/"),
    provider("SendGrid", &[format(&["SG."], r"[\w-]{16,}\.[\w-]{16,}", Distinctive)])
        .variable_words(&["SENDGRID"], 60).hosts_and_link(&["api.sendgrid.com", "api.eu.sendgrid.com"], "https://app.sendgrid.com/settings/api_keys"),
    provider("AWS", &[
        format(&["AKIA", "ASIA", "ABIA", "ACCA"], r"[A-Z0-9]{16,}", Shared),
        // A secret key has no prefix.
        format(
            &["aws_secret_access_key", "AWS_SECRET_ACCESS_KEY", "SecretAccessKey", "secretAccessKey"],
            r#"\\?["']?[ \t]*[=:][ \t]*\\?["']?[[:alnum:]/+]{40,}"#,
            Labelled,
        ),
        // Session tokens
        format(&["IQoJb3JpZ2lu", "FwoGZXIvYXdz", "FQoGZXIvYXdz"], r"[[:alnum:]/+%]{20,}=*", Unmistakable),
        // Bedrock's long-term and short-term keys
        format(&["ABSK", "bedrock-api-key-"], BASE64_40, Distinctive),
    ]).other_prefixes(&[""]).variable_words(&["AWS", "BEDROCK"], 20)
        .hosts_and_link(&["**.amazonaws.com", "**.api.aws"], "https://console.aws.amazon.com/iam/home#/security_credentials"),

    provider("Hugging Face", &[format(&["hf_", "api_org_"], ALPHANUMERIC_30, Distinctive)]).variable_words(&["HF", "HUGGINGFACE"], 37),
    provider("npm", &[format(&["npm_"], ALPHANUMERIC_30, Distinctive)]),
    provider("PyPI", &[format(&["pypi-"], r"[\w-]{70,}", Distinctive)]).variable_words(&["PYPI"], 80),
    provider("Cargo", &[format(&["cio_tp_"], ALPHANUMERIC_30, Distinctive)]),
    provider("RubyGems", &[format(&["rubygems_"], ALPHANUMERIC_30, Distinctive)]),
    provider("Docker", &[format(&["dckr_pat_", "dckr_oat_"], URL_SAFE_20, Distinctive)]),
    provider("Perplexity", &[format(&["pplx-"], ALPHANUMERIC_30, Distinctive)]),
    provider("Replicate", &[format(&["r8_"], ALPHANUMERIC_30, Distinctive)]),
    provider("Cerebras", &[format(&["csk-"], ALPHANUMERIC_30, Distinctive)]),
    provider("NVIDIA", &[format(&["nvapi-"], r"[\w-]{50,}", Distinctive)]),
    provider("Tavily", &[format(&["tvly-"], URL_SAFE_30, Distinctive)]),
    provider("Pinecone", &[format(&["pcsk_"], URL_SAFE_30, Distinctive)]),
    provider("LangSmith", &[format(&["lsv2_pt_", "lsv2_sk_"], URL_SAFE_30, Distinctive)]),
    provider("Supabase", &[format(&["sbp_", "sb_secret_"], URL_SAFE_30, Distinctive)]),
    provider("DigitalOcean", &[format(&["dop_v1_", "doo_v1_", "dor_v1_"], ALPHANUMERIC_30, Distinctive)]),
    provider("Netlify", &[format(&["nfp_"], ALPHANUMERIC_30, Distinctive)]),
    provider("Vercel", &[format(&["vcp_", "vck_"], ALPHANUMERIC_30, Distinctive)]),
    provider("Cloudflare", &[format(&["cfut_", "cfat_", "cfk_"], ALPHANUMERIC_30, Distinctive)]),
    provider("Fly.io", &[format(&["fo1_", "fm2_"], r"[\w/+-]{40,}=*", Distinctive)]),
    provider("Shopify", &[format(&["shpat_"], ALPHANUMERIC_30, Distinctive)]),
    provider("Atlassian", &[format(&["ATATT3"], r"[\w=-]{40,}", Distinctive)]),
    provider("Postman", &[format(&["PMAK-"], URL_SAFE_30, Distinctive)]),
    provider("Grafana", &[format(&["glsa_", "glc_"], r"[\w/+]{32,}=*", Distinctive)]),
    provider("Tailscale", &[format(&["tskey-"], URL_SAFE_30, Distinctive)]),
    provider("PlanetScale", &[format(&["pscale_tkn_", "pscale_pw_"], URL_SAFE_30, Distinctive)]),
    provider("Figma", &[format(&["figd_"], URL_SAFE_30, Distinctive)]),
    provider("HashiCorp Vault", &[format(&["hvs.", "hvb."], URL_SAFE_20, Distinctive)]),
    provider("1Password", &[format(&["ops_eyJ"], BASE64_40, Distinctive)]),
    provider("age", &[format(&["AGE-SECRET-KEY-1"], ALPHANUMERIC_30, Distinctive)]),

    provider("", &[
        // A JWT, signed or encrypted.
        format(&["eyJ"], r"[\w-]{8,}\.([\w-]{2,}\.[\w-]*|\.[\w-]+)(\.[\w-]+\.[\w-]+)?", Shared),
        // `detect/pem.rs` finds the rest of the block.
        format(&["-----BEGIN "], r"[A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----", Unmistakable),
    ]),
];

const fn format(prefixes: Texts, rest: &'static str, evidence: Evidence) -> Format {
    Format { prefixes, rest, evidence }
}

const fn provider(title: &'static str, formats: &'static [Format]) -> Provider {
    Provider {
        title,
        link: None,
        formats,
        name_words: &[],
        hosts: &[],
        other_prefixes: &[],
        min_key_len: 0,
    }
}

impl Provider {
    /// Adds prefixes that the issuer's keys can have, but that redaction does not look for.
    const fn other_prefixes(self, other_prefixes: Texts) -> Self {
        Self { other_prefixes, ..self }
    }

    /// Sets the words that mark a variable as this issuer's, and the length of its shortest keys.
    const fn variable_words(self, name_words: Texts, min_key_len: usize) -> Self {
        Self { name_words, min_key_len, ..self }
    }

    /// Sets the issuer's hosts, and the page on which a key is made.
    const fn hosts_and_link(self, hosts: Texts, link: &'static str) -> Self {
        Self { hosts, link: Some(link), ..self }
    }
}
