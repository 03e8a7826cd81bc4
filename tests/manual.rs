//! Checks the manual against the repository. `tests/blackbox/docs.rs` runs its examples.

use std::fs;
use std::path::{Path, PathBuf};

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut pages = files("docs", "md");
    pages.extend(files("examples", "md"));
    pages.extend(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|name| root().join(name)));
    let mut broken = Vec::new();
    for page in pages {
        let text = read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists()
                || !anchor.is_empty() && !anchors(&read(&target)).contains(&anchor.into())
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn every_message_under_troubleshooting_is_in_the_source() {
    let crates = [
        "src",
        "runtime",
        "approvals",
        "gateway",
        "proxy",
        "workspace",
        "policy",
        "launcher",
        "secrets",
        "lens",
        "netpolicy",
    ];
    let source: String =
        crates.iter().flat_map(|name| files(name, "rs")).map(|file| read(&file)).collect();
    let page = read(&root().join("docs/troubleshooting.md"));
    let messages: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    assert!(messages.len() > 40, "the tables have changed their form");
    let parts = messages.iter().flat_map(|message| message.split('…')).map(str::trim);
    let missing: Vec<_> = parts.filter(|part| !source.contains(part)).collect();
    assert!(missing.is_empty(), "no message has {missing:#?}");
}

#[test]
fn each_promise_names_tests_that_exist() {
    let code: String = files("tests/blackbox", "rs").iter().map(|file| read(file)).collect();
    let page = read(&root().join("docs/security.md"));
    let lists: Vec<_> =
        page.split("\n\n").filter_map(|text| text.strip_prefix("Tests: ")).collect();
    assert_eq!(lists.len(), 7);
    for name in lists.iter().flat_map(|list| list.split('`').skip(1).step_by(2)) {
        assert!(code.contains(&format!("#[test]\nfn {name}()")), "there is no test {name}");
    }
}

#[test]
fn the_source_files_that_contributors_are_sent_to_exist() {
    for page in ["CONTRIBUTING.md", "docs/architecture.md"] {
        let text = read(&root().join(page));
        let is_path = |code: &&str| {
            !code.contains(['\n', ' '])
                && (code.contains("src/")
                    || code.starts_with("tests/")
                    || code.starts_with("scripts/"))
        };
        for path in text.replace("```", "").split('`').skip(1).step_by(2).filter(is_path) {
            assert!(root().join(path).exists(), "{page} names {path}");
        }
    }
}

#[test]
fn no_page_has_an_unfilled_marker() {
    for page in files(root().join("docs"), "md").into_iter().chain([root().join("README.md")]) {
        let is_marker = |line: &&str| line.starts_with('@') && line.ends_with('@');
        assert_eq!(read(&page).lines().find(is_marker), None, "in {}", page.display());
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).expect("a text file")
}

/// The files with this extension in a directory of the repository, at any depth.
fn files(directory: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(root().join(directory)).expect("a directory").flatten();
    let found = entries.map(|entry| entry.path()).flat_map(|path| match path.is_dir() {
        true => files(path, extension),
        false => vec![path],
    });
    found.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// The anchors of a page's headings, as GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let prose = page.split("```").step_by(2).flat_map(str::lines);
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose.filter(|line| line.starts_with('#')).map(anchor).collect()
}
