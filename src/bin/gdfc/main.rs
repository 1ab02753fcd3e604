//! The `gdfc` command.

mod bench;
mod convert;
mod data;
mod doctor;
mod experiment;
mod explain;
mod files;
mod info;
mod interrupt;
mod machine;
mod options;
mod plot;
mod predict;
mod profile;
mod signature;
mod terminal;
mod train;
mod tune;
mod val;
mod verify;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use options::WrongUsage;

/// Finds plant diseases in photos, on an NVIDIA GPU or the CPU.
#[derive(Parser)]
#[command(
    name = "gdfc",
    version,
    after_help = "Example:\n  gdfc predict photos/ --out annotated/\n\n\
                  Exit status: 0 success, 1 failure, 2 wrong usage."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Predict(predict::Predict),
    Val(val::Val),
    Train(Box<train::Train>),
    Experiment(Box<experiment::Experiment>),
    Explain(explain::Explain),
    #[command(subcommand)]
    Data(data::Data),
    Convert(convert::Convert),
    Info(info::Info),
    Bench(bench::Bench),
    Tune(tune::Tune),
    Profile(profile::Profile),
    Verify(verify::Verify),
    Doctor(doctor::Doctor),
}

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(help) if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(error) => {
            // It quotes an argument, which may be a file's name.
            if std::env::args_os().any(|argument| argument.as_encoded_bytes().contains(&b'\n')) {
                terminal::note(error);
            } else {
                error.to_string().lines().for_each(terminal::note);
            }
            return ExitCode::from(WrongUsage::STATUS);
        }
    };
    let outcome = match arguments.command {
        Command::Predict(command) => command.run(),
        Command::Val(command) => command.run(),
        Command::Train(command) => command.run(),
        Command::Experiment(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Data(command) => command.run(),
        Command::Convert(command) => command.run(),
        Command::Info(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Tune(command) => command.run(),
        Command::Profile(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::Doctor(command) => command.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<terminal::ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            ExitCode::from(if error.is::<WrongUsage>() { WrongUsage::STATUS } else { 1 })
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// Each `gdfc` command in these lines, up to any redirection or comment.
    fn commands<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Vec<&'a str>> {
        let commands = lines.map(|line| {
            let words = line.split_whitespace().skip_while(|&word| word != "gdfc");
            Vec::from_iter(words.take_while(|word| ![">", "|", "#"].contains(word)))
        });
        commands.filter(|words| !words.is_empty()).collect()
    }

    fn examples(help: &str) -> Vec<Vec<&str>> {
        let section = help.split_once("\nExample").map_or("", |(_, rest)| rest);
        commands(section.lines().skip(1).take_while(|line| !line.is_empty()))
    }

    #[test]
    fn the_commands_of_the_manual_parse() {
        let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
        let manual: String = pages.map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap()).collect();
        let manual = manual.replace("\\\n", "");
        let shown = commands(manual.lines().filter(|line| line.starts_with("    ")));
        assert!(shown.len() > 30, "{shown:?}");
        for words in shown {
            if let Err(error) = Arguments::try_parse_from(&words) {
                panic!("{}: {error}", words.join(" "));
            }
        }
    }

    #[test]
    fn every_help_explains_its_options_and_has_examples_that_parse() {
        let (mut pending, mut seen) = (vec![("gdfc".to_string(), Arguments::command())], Vec::new());
        while let Some((name, command)) = pending.pop() {
            let help = command.clone().render_long_help().to_string();
            assert!(!examples(&help).is_empty(), "{name} has no example");
            for words in examples(&help) {
                let example = words.join(" ");
                assert!(example.starts_with(&name), "{example} is no example of {name}");
                if let Err(error) = Arguments::try_parse_from(words) {
                    panic!("{example}: {error}");
                }
            }
            for option in command.get_arguments() {
                assert!(option.get_help().is_some(), "{name} does not explain {}", option.get_id());
            }
            pending.extend(command.get_subcommands().map(|own| (format!("{name} {}", own.get_name()), own.clone())));
            seen.push(name);
        }
        assert!(seen.iter().any(|name| name == "gdfc data split"), "{seen:?}");
    }
}
