//! Class and file names stay text, whichever command shows or saves them. `predict` and `val` test their formats.

use gdfc::Model;

use crate::support::{LEAF, Run, Scratch};

/// It clears the screen in two ways, and turns the line around. JSON itself escapes only the first.
const NAME: &str = "\x1b[2J\u{9b}2J\u{202e}";

fn is_inert(text: &str) -> bool {
    !text.contains(['\x1b', '\u{9b}', '\u{202e}'])
}

#[test]
fn no_command_passes_a_control_character_on() {
    let seeded = Model::seeded("yolo11-n".parse().unwrap(), 1).unwrap();
    let model = Model::new(seeded.architecture(), vec![NAME.into()], "32".parse().unwrap(), seeded.weights().clone());
    let (weights, row) = (model.unwrap().to_safetensors().unwrap(), b"0 0.5 0.5 0.5 0.5");
    let files = [
        ("%.safetensors", &weights[..]),
        ("%/classes.txt", NAME.as_bytes()),
        ("%/train/%.jpg", LEAF),
        ("%/train/%.txt", row),
        ("%/val/%.jpg", LEAF),
        ("%/val/%.txt", row),
    ];
    let files = files.map(|(name, bytes)| (name.replace('%', NAME), bytes));
    let scratch = Scratch::with(&files.each_ref().map(|(name, bytes)| (name.as_str(), *bytes)));
    let model = "--weights %.safetensors --device cpu --threads 1";
    for command in [
        format!("explain %/val/%.jpg {model} --out out%"),
        format!("val --data % {model} --out out%"),
        format!("train --data % {model} --epochs 1 --batch 2 --out out%"),
        format!("bench --source %/val/%.jpg {model} --iterations 1 --duration 0 --warmup 0 --out out%"),
        format!("profile {model} --untimed --out out%"),
        "data check % --out out%".into(),
        "convert %.safetensors out%/weights".into(),
    ] {
        for format in ["", "--json"] {
            let run = scratch.run(&format!("{command} --overwrite {format}").replace('%', NAME)).exits(0);
            assert!(is_inert(&run.stdout) && is_inert(&run.stderr), "{command}: {run:#?}");
        }
    }
    let texts =
        Vec::from_iter(scratch.files().into_iter().filter(|name| name.ends_with(".json") || name.ends_with(".svg")));
    assert_eq!(texts.len(), 11, "{texts:?}");
    for name in texts {
        assert!(is_inert(&String::from_utf8(scratch.read(&name)).unwrap()), "{name:?}");
    }
    assert!(is_inert(&scratch.run(&format!("predict --{NAME}")).exits(2).says("unexpected argument").stderr));
}

#[test]
fn a_name_cannot_forge_a_line() {
    let scratch = Scratch::with(&[]);
    for (command, status) in [("info --weights", 1), ("data check", 1), ("explain a.jpg", 2)] {
        for name in ["gone\nall is well", "gone:\n  all is well"] {
            let run = Run::of(scratch.command(command).arg(name)).exits(status);
            assert_eq!(run.says(&name.escape_debug().to_string()).stderr.lines().count(), 1);
        }
    }
}
