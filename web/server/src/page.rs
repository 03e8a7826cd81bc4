//! Joins a page's style sheets and scripts into one document, with a Content Security Policy.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

/// A complete HTML document, with its styles and scripts inline.
pub struct Page {
    /// The document.
    pub html: String,
    /// Its Content Security Policy. It allows only the document's own script and style, and forbids
    /// the script to turn strings into markup.
    pub policy: String,
}

/// The files that a page is made of, besides those that every page has: `base.css`, `frame.css`,
/// `text.js` and `dom.js`.
pub struct Parts<'a> {
    /// The document, with one empty `style` element and one empty `script` element. If it has
    /// `{policy}`, the Content Security Policy replaces that.
    pub html: &'a str,
    /// Style sheets.
    pub styles: &'a [&'a str],
    /// JavaScript modules, each after those that it imports. Joined, they share one scope.
    pub modules: &'a [&'a str],
    /// Whether the page may send requests to its server.
    pub has_server: bool,
}

const SHARED_STYLES: [&str; 2] =
    [include_str!("../../page/base.css"), include_str!("../../page/frame.css")];
const SHARED_MODULES: [&str; 2] =
    [include_str!("../../page/text.js"), include_str!("../../page/dom.js")];

impl Page {
    /// Builds the document and its policy.
    pub fn new(Parts { html, styles, modules, has_server }: Parts<'_>) -> Self {
        // A browser turns CR LF into LF before it hashes the text, so our hash must leave CR out too.
        let style = [&SHARED_STYLES, styles].concat().concat().replace('\r', "");
        let modules = SHARED_MODULES.iter().chain(modules);
        let script: String =
            modules.map(|module| without_imports(&module.replace('\r', ""))).collect();
        let hash = |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()));
        let policy = format!(
            "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; \
             connect-src {}; base-uri 'none'; form-action 'none'; \
             require-trusted-types-for 'script'; trusted-types 'none'",
            hash(&script),
            hash(&style),
            if has_server { "'self'" } else { "'none'" },
        );
        let html = html
            .replacen("{policy}", &policy, 1)
            .replacen(
                "<script type=\"module\"></script>",
                &format!("<script type=\"module\">{script}</script>"),
                1,
            )
            .replacen("<style></style>", &format!("<style>{style}</style>"), 1);
        Self { html, policy }
    }
}

/// Drops everything up to the end of a module's last `import` line. The modules are joined into one
/// script, where the imported names are in scope already.
fn without_imports(module: &str) -> String {
    module.rsplit_once(".js\";\n").map_or(module, |(_, rest)| rest).to_owned()
}
