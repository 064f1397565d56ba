//! Each module of this crate, and of `inject`, uses only those declared before it. So the recorder's core can name no
//! vendor's type, and no back end can grow into another by accident.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// The files of the module at `path`, which has no extension.
fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

fn first_groups(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// Whatever stands before a `::` outside comments. Nothing of a module can be used without naming it so. One of
/// `protocol` may share its name with a back end.
fn modules_named(code: &str) -> Vec<String> {
    let code = Regex::new(r"(?m)^\s*//.*").unwrap().replace_all(code, "");
    first_groups(r"(\w+)::", &Regex::new(r"(protocol::)\w+::").unwrap().replace_all(&code, "$1"))
}

fn uses(module: &Path, forbidden: &[String]) -> Vec<String> {
    let of_file = |file: PathBuf| {
        let named = modules_named(&fs::read_to_string(&file).unwrap()).into_iter();
        named.filter(|name| forbidden.contains(name)).map(move |name| format!("{} uses {name}", file.display()))
    };
    files(module).into_iter().flat_map(of_file).collect()
}

fn declared_in(file: &str) -> Vec<String> {
    first_groups(r"(?m)^(?:pub )?mod (\w+);", &fs::read_to_string(Path::new(SOURCE).join(file)).unwrap())
}

#[test]
fn every_way_of_naming_a_module_is_seen() {
    let code = "use crate::{a::X, b};\n// c::No\nfn f() { b::g(); super::d::h() }";
    assert_eq!(modules_named(code), ["crate", "a", "b", "super", "d"]);
    assert_eq!(modules_named("use crate::protocol::watch::X;"), ["crate", "protocol"]);
}

#[test]
fn each_module_uses_only_those_declared_before_it() {
    for (folder, root) in [("", "lib.rs"), ("inject", "inject/mod.rs")] {
        let modules = declared_in(root);
        assert!(modules.len() > 1, "{root} declares {modules:?}");
        for (position, module) in modules.iter().enumerate() {
            assert_eq!(uses(&Path::new(SOURCE).join(folder).join(module), &modules[position + 1..]), [""; 0]);
        }
    }
}

#[test]
fn the_recorders_core_names_no_vendor_and_no_back_end() {
    let modules = declared_in("inject/mod.rs");
    let core: Vec<_> = modules.iter().take_while(|module| *module != "recorder").map(String::as_str).collect();
    assert_eq!(core, ["blocked", "memory", "python"]);
    for module in core.into_iter().chain(["recorder"]) {
        assert_eq!(uses(&Path::new(SOURCE).join("inject").join(module), &["nvidia".into(), "ash".into()]), [""; 0]);
    }
}
