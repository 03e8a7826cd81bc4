//! Builds each page's HTML document from the files in `page/`.

use page_server::{Page, Parts};

macro_rules! files {
    ($($name:literal),*) => { [$(include_str!(concat!("../page/", $name))),*] };
}

const LENS_STYLES: [&str; 4] = files!["overview.css", "lists.css", "changes.css", "approvals.css"];
/// Each module comes after those that it imports. They are joined into one script, with one scope.
const LENS_MODULES: [&str; 22] = files![
    "request.js",
    "source.js",
    "route.js",
    "checkpoints.js",
    "file-trace.js",
    "log.js",
    "groups.js",
    "status.js",
    "files.js",
    "remedy.js",
    "detail.js",
    "chart.js",
    "list.js",
    "overview.js",
    "views.js",
    "undo.js",
    "diff.js",
    "changes.js",
    "runs.js",
    "approvals.js",
    "keys.js",
    "main.js"
];

/// The lens page, which asks its server for runs.
pub(crate) fn lens() -> Page {
    lens_page(true, "")
}

/// The lens page with one run's events in it, given as JSON. It sends no request.
pub(crate) fn report(json: &str) -> Page {
    // An event could hold `</script>`. In JSON, `<` occurs only inside strings, where it can be escaped.
    lens_page(false, &json.replace('<', r"\u003c"))
}

/// The form on which the user enters keys.
pub(crate) fn key_form() -> Page {
    Page::new(Parts {
        html: include_str!("../page/collect.html"),
        styles: &files!["collect.css"],
        modules: &files!["request.js", "collect-api.js", "collect-parts.js", "collect.js"],
        has_server: true,
    })
}

/// The list of stored keys and logins.
pub(crate) fn stored() -> Page {
    Page::new(Parts {
        html: include_str!("../page/stored.html"),
        styles: &files!["stored.css"],
        modules: &files!["request.js", "stored.js"],
        has_server: true,
    })
}

fn lens_page(has_server: bool, json: &str) -> Page {
    let html = include_str!("../page/page.html");
    let page = Page::new(Parts { html, styles: &LENS_STYLES, modules: &LENS_MODULES, has_server });
    // The events go in last, so that no text in them is mistaken for a marker of the template.
    Page { html: page.html.replacen("{json}</script>", &format!("{json}</script>"), 1), ..page }
}
