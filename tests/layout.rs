//! Checks that the source keeps to the layout in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};

/// A crate may depend only on the crates in later rows. The first is the command line.
const ROWS: [&[&str]; 10] = [
    &["."],
    &["web"],
    &["web/server"],
    &["runtime"],
    &["gateway", "approvals"],
    &["proxy", "workspace"],
    &["policy"],
    &["launcher", "secrets"],
    &["lens"],
    &["netpolicy", "common"],
];

/// The names from a crate's root down to a module or an item.
type ModulePath = Vec<String>;

/// What one source file says, without its tests.
#[derive(Default)]
struct Module {
    /// The path that each `use` gives a name to.
    imports: BTreeMap<String, ModulePath>,
    /// Every path that the file's own code relies on. A `pub use` alone is not among them.
    mentions: Vec<ModulePath>,
}

#[test]
fn a_crate_depends_only_on_the_rows_below_it() {
    let shared = manifest(".")["workspace"]["dependencies"].clone();
    for (row, directory) in crates() {
        for name in dependencies(directory) {
            let Some(path) = shared.get(&name).and_then(|entry| entry.get("path")?.as_str()) else {
                continue;
            };
            assert!(ROWS[row + 1..].concat().contains(&path), "{directory} depends on {path}");
        }
    }
}

#[test]
fn only_the_command_line_prints_or_parses_arguments() {
    for (_, directory) in crates().skip(1) {
        let forbidden = dependencies(directory)
            .into_iter()
            .find(|name| ["anstream", "clap"].contains(&name.as_str()));
        assert_eq!(forbidden, None, "in {directory}");
        for (path, module) in modules(directory) {
            let prints = |name: &&String| {
                ["print", "println", "eprint", "eprintln"].contains(&name.as_str())
            };
            let macro_call =
                module.mentions.iter().filter(|path| path.len() == 1).flatten().find(prints);
            assert_eq!(macro_call, None, "in {directory}, module {path:?}");
        }
    }
}

#[test]
fn no_modules_of_a_crate_import_each_other() {
    let cycles: Vec<_> =
        crates().map(|(_, directory)| directory).chain(["door"]).flat_map(cycles_in).collect();
    assert!(cycles.is_empty(), "these modules import each other:\n{}", cycles.join("\n"));
}

fn crates() -> impl Iterator<Item = (usize, &'static str)> {
    ROWS.into_iter().enumerate().flat_map(|(row, names)| names.iter().map(move |name| (row, *name)))
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn manifest(directory: &str) -> toml::Table {
    let text = fs::read_to_string(root().join(directory).join("Cargo.toml")).expect("a manifest");
    text.parse().expect("valid TOML")
}

fn dependencies(directory: &str) -> Vec<String> {
    manifest(directory)["dependencies"].as_table().expect("a table").keys().cloned().collect()
}

/// Describes each cycle. A module counts together with all the modules under it, and a parent's
/// own code counts as a sibling of its children.
fn cycles_in(directory: &str) -> Vec<String> {
    let modules = modules(directory);
    let mut edges = BTreeMap::<String, BTreeSet<String>>::new();
    for (from, module) in &modules {
        for to in module.mentions.iter().filter_map(|path| resolve(&modules, from, path)) {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let node = |path: &[String]| {
                let name = path.get(shared).map_or("self", String::as_str);
                format!(
                    "{directory}/src/{}",
                    [&path[..shared], &[name.to_owned()]].concat().join("/")
                )
            };
            if *from != to {
                edges.entry(node(from)).or_default().insert(node(&to));
            }
        }
    }
    let reaches = |from: &String, to: &String| {
        let (mut seen, mut left) = (BTreeSet::new(), vec![from]);
        while let Some(node) = left.pop() {
            left.extend(edges.get(node).into_iter().flatten().filter(|next| seen.insert(*next)));
        }
        seen.contains(to)
    };
    let all = edges.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (from, to)));
    all.filter(|(from, to)| reaches(to, from)).map(|(from, to)| format!("{from} -> {to}")).collect()
}

/// The module of this crate that defines what `path` names in the module `from`.
fn resolve(
    modules: &BTreeMap<ModulePath, Module>,
    from: &[String],
    path: &[String],
) -> Option<ModulePath> {
    let mut here = from.to_vec();
    for (index, name) in path.iter().enumerate() {
        let child = [&here[..], std::slice::from_ref(name)].concat();
        match (name.as_str(), modules[&here].imports.get(name)) {
            ("crate", _) => here.clear(),
            ("super", _) => drop(here.pop()),
            ("self", _) => {}
            _ if modules.contains_key(&child) && index + 1 < path.len() => here = child,
            (_, Some(import))
                if import[0] != *name || import.len() > 1 && modules.contains_key(&child) =>
            {
                return resolve(modules, &here, &[import, &path[index + 1..]].concat());
            }
            // A lone word may be a variable that shares a module's name.
            _ if modules.contains_key(&child) && index > 0 => here = child,
            (_, None) if index > 0 => break,
            _ => return None,
        }
    }
    Some(here)
}

fn modules(directory: &str) -> BTreeMap<ModulePath, Module> {
    let source = root().join(directory).join("src");
    let file =
        ["lib.rs", "main.rs"].map(|name| source.join(name)).into_iter().find(|file| file.exists());
    let mut modules = BTreeMap::new();
    read_module(&source, file.expect("a crate root"), Vec::new(), &mut modules);
    modules
}

fn read_module(
    source: &Path,
    file: PathBuf,
    path: ModulePath,
    modules: &mut BTreeMap<ModulePath, Module>,
) {
    let syntax =
        syn::parse_file(&fs::read_to_string(file).expect("a source file")).expect("valid Rust");
    let mut module = Module::default();
    for item in &syntax.items {
        match item {
            Item::Mod(child) if child.ident == "tests" => {}
            Item::Mod(child) if child.content.is_none() => {
                let path = [&path[..], &[child.ident.to_string()]].concat();
                let stem = source.join(path.join("/"));
                let file = Some(stem.with_extension("rs")).filter(|file| file.exists());
                read_module(source, file.unwrap_or(stem.join("mod.rs")), path, modules);
            }
            Item::Mod(_) => {}
            item => module.visit_item(item),
        }
    }
    modules.insert(path, module);
}

impl Module {
    fn add_imports(&mut self, tree: &UseTree, above: &[String], is_private: bool) {
        let below = |name: &syn::Ident| [above, &[name.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(path) => {
                return self.add_imports(&path.tree, &below(&path.ident), is_private);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_imports(tree, above, is_private));
            }
            UseTree::Name(name) if name.ident == "self" => {
                (above[above.len() - 1].clone(), above.to_vec())
            }
            UseTree::Name(name) => (name.ident.to_string(), below(&name.ident)),
            UseTree::Rename(rename) => (rename.rename.to_string(), below(&rename.ident)),
            UseTree::Glob(_) => ("*".to_owned(), above.to_vec()),
        };
        self.mentions.extend(is_private.then(|| path.clone()));
        self.imports.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_imports(&item.tree, &[], matches!(item.vis, Visibility::Inherited));
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.mentions
                .push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}
