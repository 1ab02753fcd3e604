//! The library's modules import one way, in the order that docs/architecture.md lists them.

use std::fs;
use std::path::Path;

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// The first name of each path that starts at `crate::`, outside comments and tests.
fn imports(source: &str) -> Vec<String> {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = source.lines().map(|line| line.split("//").next().unwrap()).collect();
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| words(path).next()).map(String::from).collect()
}

#[test]
fn a_module_imports_only_those_listed_before_it() {
    let (manual, root) = (read("docs/architecture.md"), read("src/lib.rs"));
    let folders = manual.lines().filter_map(|row| row.strip_prefix("| `src/")?.split(" | ").next());
    let order: Vec<_> = folders.flat_map(words).filter(|word| !["src", "rs"].contains(word)).collect();
    let exports: Vec<Vec<_>> =
        root.split("\npub use ").skip(1).map(|item| words(item.split(';').next().unwrap()).collect()).collect();
    let rank = |name: &str| {
        let module = exports.iter().find(|names| names.contains(&name)).map_or(name, |names| names[0]);
        order.iter().position(|&listed| listed == module).unwrap_or_else(|| panic!("{module} is not in the table"))
    };

    let (src, mut backwards, mut checked) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), 0);
    for file in walkdir::WalkDir::new(&src).into_iter().map(|entry| entry.unwrap().into_path()) {
        let name = file.strip_prefix(&src).unwrap().to_str().unwrap();
        if !name.ends_with(".rs") || name.ends_with("tests.rs") || name.starts_with("bin") || name == "lib.rs" {
            continue;
        }
        let own = rank(words(name).next().unwrap());
        for import in imports(&read(&file)) {
            checked += 1;
            if rank(&import) > own {
                backwards.push(format!("{name} imports {import}"));
            }
        }
    }
    assert!(checked > 0 && backwards.is_empty(), "{backwards:#?}");
}
