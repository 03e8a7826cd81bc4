//! The HTML documents that show runs and take keys in a browser, joined from the files in `page/`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

macro_rules! files {
    ($($name:literal),*) => { [$(include_str!(concat!("../page/", $name))),*] };
}

const STYLES: [&str; 5] =
    files!["base.css", "frame.css", "overview.css", "lists.css", "approvals.css"];
/// Each comes after those that it imports. Joined, they share one scope.
const MODULES: [&str; 16] = files![
    "text.js",
    "dom.js",
    "route.js",
    "source.js",
    "log.js",
    "groups.js",
    "remedy.js",
    "detail.js",
    "chart.js",
    "list.js",
    "overview.js",
    "views.js",
    "runs.js",
    "approvals.js",
    "keys.js",
    "main.js"
];

pub struct Page {
    pub html: String,
    /// Its Content Security Policy: only its own script and style, and no text as markup.
    pub policy: String,
}

impl Page {
    /// The page that asks its server for runs.
    pub fn served() -> Self {
        Self::new("'self'", "")
    }

    /// The page that holds one run, given as JSON, and asks nobody.
    pub fn report(json: &str) -> Self {
        // In JSON this character stands only inside strings. Without it nothing ends the element.
        Self::new("'none'", &json.replace('<', r"\u003c"))
    }

    /// The page on which a person gives keys.
    pub fn collect() -> Self {
        let styles = files!["base.css", "frame.css", "collect.css"];
        let modules =
            files!["text.js", "dom.js", "collect-api.js", "collect-parts.js", "collect.js"];
        let (policy, style, script) = join(&styles, &modules, "'self'");
        let html = format!(
            include_str!("../page/collect.html"),
            policy = policy,
            style = style,
            script = script
        );
        Self { html, policy }
    }

    /// Another program's page in the same style. `html` has one empty `style` and one empty
    /// `script` element, and `script` may import `dom.js` and `text.js`.
    pub fn with_own_parts(html: &str, style: &str, script: &str) -> Self {
        let styles = [&files!["base.css", "frame.css", "collect.css"][..], &[style]].concat();
        let modules = [&files!["text.js", "dom.js"][..], &[script]].concat();
        let (policy, style, script) = join(&styles, &modules, "'self'");
        let html = html.replacen("</script>", &(script + "</script>"), 1);
        Self { html: html.replacen("</style>", &(style + "</style>"), 1), policy }
    }

    fn new(connect: &str, json: &str) -> Self {
        let (policy, style, script) = join(&STYLES, &MODULES, connect);
        let html = format!(
            include_str!("../page/page.html"),
            policy = policy,
            style = style,
            json = json,
            script = script
        );
        Self { html, policy }
    }
}

/// A page's policy, its style and its script.
fn join(styles: &[&str], modules: &[&str], connect: &str) -> (String, String, String) {
    // A browser reads CR LF as LF before it takes the hash.
    let style = styles.concat().replace('\r', "");
    let script: String =
        modules.iter().map(|module| without_imports(&module.replace('\r', ""))).collect();
    let hash = |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; \
         connect-src {connect}; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        hash(&script),
        hash(&style),
    );
    (policy, style, script)
}

fn without_imports(module: &str) -> String {
    module.rsplit_once(".js\";\n").map_or(module, |(_, rest)| rest).to_owned()
}
