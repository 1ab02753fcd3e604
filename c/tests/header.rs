use std::path::Path;

#[test]
fn the_header_is_what_cbindgen_makes_of_the_source() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate().unwrap();
    let (path, mut expected) = (folder.join("../include/gdfc.h"), Vec::new());
    bindings.write(&mut expected);
    if std::env::var_os("GDFC_WRITE_HEADER").is_some() {
        std::fs::write(&path, &expected).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == expected, "it is stale: run GDFC_WRITE_HEADER=1 cargo test -p gdfc-c");
}
