//! `gdfc experiment`: the papers' comparisons, on any labelled set.

mod curves;
mod measure;
mod runs;
mod studies;
mod table;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use gdfc::ImageSize;
use gdfc::data::{DataSet, Fault, Split};
use gdfc::gradient::BoxLoss;
use gdfc::score::COVERAGE;
use gdfc::train::{Best, Sets, Settings};
use serde_json::json;

use crate::data::ensure_outside;
use crate::data::faults::Faults;
use crate::files::write_together;
use crate::options::{WrongUsage, count_up_to};
use crate::terminal::{self, printable};
use crate::train::Means;
use crate::train::monitor::{Monitor, Stop};
use crate::train::recipe::Recipe;
use measure::{RESAMPLES, Scored};
use runs::Budget;
use studies::{Row, Study, Variant};
use table::Table;

const RUNS: &str = "runs";
const BUDGET: &str = "budget.json";
const MOST_SEEDS: usize = 100;

/// Repeat the papers' comparisons on a labelled set, with every model trained from scratch under one budget
#[derive(Args)]
#[command(
    mut_arg("best", |best| best.help("What picks the weights to score: loss, as in the paper, or map [default: loss]")),
    mut_arg("box_loss", |loss| loss.hide(true)),
    mut_arg("epochs", |epochs| epochs.help("Passes over the training photos, for each model [default: 100]")),
    mut_arg("patience", |it| it.help("End a run after so many epochs without a new best; 0 never does [default: 0]")),
    after_help = "Examples:\n  gdfc experiment --data field/ --out tables/ --resume\n  \
                  gdfc experiment gdfc-yolo pyolo --data field/ --model-scale n --imgsz 320 --seeds 3 --out quick/"
)]
pub struct Experiment {
    /// The studies to run [default: all]
    #[arg(value_name = "STUDY")]
    studies: Vec<Study>,

    /// The set's folder, data.yaml or classes.txt. It needs the splits train and val
    #[arg(long, value_name = "SET")]
    data: PathBuf,

    /// Where the tables and the runs go
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Go on with the experiment in DIR, or begin it if there is none
    #[arg(long)]
    resume: bool,

    /// The models' size [default: the papers', s for GDFC-YOLO and n for PYOLO]
    #[arg(long, value_name = "SCALE", value_parser = ["n", "s", "m", "l", "x"])]
    model_scale: Option<String>,

    /// The network's input: 640, or height by width as 384x640, in multiples of 32
    #[arg(long, value_name = "SIZE", default_value = "640")]
    imgsz: ImageSize,

    /// Train each row so many times, from --seed upwards. With one, the intervals leave out how much seeds differ
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count_up_to(MOST_SEEDS))]
    seeds: usize,

    #[command(flatten)]
    means: Means,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    recipe: Recipe,
}

/// An experiment under way.
struct Progress<'a> {
    budget: Budget,
    /// The photos that the tables score.
    split: &'a Split,
    monitor: Monitor,
    scored: Vec<(Variant, Scored)>,
    /// Of the photos to train and validate on, and of those to score.
    faults: [Vec<Fault>; 2],
}

impl Experiment {
    pub fn run(self) -> Result<()> {
        let settings = self.recipe.over(&Settings { best: Best::Loss, patience: 0, ..Settings::default() })?;
        ensure!(settings.box_loss.is_none(), WrongUsage("each row has its own box loss: leave out --box-loss".into()));
        let is_wanted = |study: &&Study| self.studies.is_empty() || self.studies.contains(study);
        let rows = |&study: &Study| Ok((study, study.rows(self.model_scale.as_deref())?));
        let studies: Vec<_> = Study::value_variants().iter().filter(is_wanted).map(rows).collect::<Result<_>>()?;
        let variants = || studies.iter().flat_map(|(_, rows)| rows).map(|row| row.variant);
        let has_lambda = variants().any(|variant| variant.box_loss == BoxLoss::Piou2);
        ensure!(has_lambda || settings.piou_lambda.is_none(), WrongUsage("no row takes --piou-lambda".into()));

        let (sets, whole) = (Sets::open(&self.data)?, DataSet::open(&self.data)?);
        let mut test = match whole.splits.iter().any(|split| split.name == "test" && !split.samples.is_empty()) {
            true => DataSet::open_split(&self.data, Some("test"))?,
            false => sets.val.clone(),
        };
        test.adopt_names(sets.names())?;
        let tables = studies.iter().flat_map(|(study, _)| ["md", "csv"].map(|kind| format!("{}.{kind}", study.name())));
        for name in tables.chain(curves::CURVES.map(|(file, ..)| file.into())).chain([RUNS, BUDGET].map(String::from)) {
            let path = self.out.join(name);
            ensure_outside(&whole, &path)?;
            let is_free = (self.resume && self.out.join(BUDGET).is_file()) || path.symlink_metadata().is_err();
            ensure!(is_free, "{} exists already: choose another --out, or --resume its experiment", path.display());
        }
        let resources = self.means.resources(self.means.device.resolve()?);
        let budget = Budget { sets, size: self.imgsz, settings, resources };
        variants().try_for_each(|variant| budget.check(variant))?;
        let split = &test.splits[0];
        let has_box = split.samples.iter().any(|sample| sample.load().is_ok_and(|loaded| !loaded.labels.is_empty()));
        ensure!(has_box, "the split {} has no labelled box to score against", printable(&split.name));
        budget.record(&self.out.join(BUDGET), self.model_scale.as_deref(), split)?;

        let (monitor, faults) = (Monitor::new(self.means.time)?, [Vec::new(), test.faults.clone()]);
        let mut progress = Progress { budget, split, monitor, scored: Vec::new(), faults };
        let mut tables = Vec::new();
        for (study, rows) in &studies {
            let Some(table) = self.study(*study, rows, &mut progress)? else { break };
            tables.push(table);
        }
        self.finish(&tables, tables.len() == studies.len(), progress)
    }

    /// Trains what the study still needs, and writes its files. `None` if it was stopped.
    fn study(&self, study: Study, rows: &[Row], progress: &mut Progress) -> Result<Option<Table>> {
        for row in rows {
            if !progress.scored.iter().any(|(variant, _)| *variant == row.variant) {
                let Some(scored) = self.train(row.variant, progress)? else { return Ok(None) };
                progress.scored.push((row.variant, scored));
            }
        }
        let of_row = |row: &Row| progress.scored.iter().find(|(variant, _)| *variant == row.variant);
        let scored: Vec<_> = rows.iter().flat_map(of_row).map(|(_, scored)| scored).collect();
        let mut photos = progress.split.samples.iter().map(|sample| &sample.photo);
        let photo = photos.find(|photo| gdfc::Photo::open(photo).is_ok()).context("no photo can be read")?;
        let models = Vec::from_iter(scored.iter().map(|scored| &scored.model));
        let rates = measure::frames_a_second(&models, photo, &progress.budget.resources)?;
        let lines = Vec::from_iter(rows.iter().zip(&scored).zip(rates).map(|((row, &scored), fps)| (row, scored, fps)));

        let table = Table::new(study, &lines);
        let text = format!("{}\n{}\n", table.markdown(), self.method(progress));
        let place = |kind: &str| self.out.join(&table.study).with_added_extension(kind);
        let mut files = vec![(place("csv"), table.csv()?), (place("md"), text.into_bytes())];
        if study == Study::BoxLoss {
            let runs = Vec::from_iter(lines.iter().map(|(row, scored, _)| (row.label.as_str(), &scored.history[..])));
            files.extend(
                curves::pictures(&runs)?.into_iter().map(|(name, svg)| (self.out.join(name), svg.into_bytes())),
            );
        }
        write_together(files, true)?;
        Ok(Some(table))
    }

    fn train(&self, variant: Variant, progress: &mut Progress) -> Result<Option<Scored>> {
        let Progress { budget, split, monitor, faults, .. } = progress;
        let mut runs = Vec::new();
        for seed in (0..self.seeds as u64).map(|index| budget.settings.seed.wrapping_add(index)) {
            let folder = self.out.join(RUNS).join(variant.folder(seed));
            terminal::note(format_args!("run: {}", folder.display()));
            let run = budget.spend(variant, seed, &folder, monitor, &mut faults[0]);
            let Some(checkpoint) = run.with_context(|| folder.display().to_string())? else { return Ok(None) };
            runs.push(Scored::of(&checkpoint, split, budget, &mut faults[1])?);
        }
        // Equal seeds do not make two variants' runs alike, so each variant draws for itself.
        let seed = xxhash_rust::xxh3::xxh3_64(variant.folder(0).as_bytes());
        Ok(Some(Scored::pooled(runs, &mut fastrand::Rng::with_seed(seed))))
    }

    fn method(&self, Progress { budget, split, scored, .. }: &Progress) -> String {
        let (epochs, size, photos) = (budget.settings.epochs, self.imgsz, scored.first().map_or(0, |run| run.1.photos));
        let chosen = if split.name == "test" { "" } else { ", which also chose each run's best epoch" };
        let noise = match self.seeds {
            1 => "those photos. With one seed a row, they leave out how much training itself varies".into(),
            seeds => format!("those photos and each row's {seeds} seeds"),
        };
        format!(
            "From scratch, {epochs} epochs at {size}. Scores are by the COCO protocol \
             on the {photos} photos of {}{chosen}.\n\
             Brackets are {:.0}% intervals from {RESAMPLES} resamples of {noise}.\n\
             P and R count scores over the threshold with the best F1 on val. Gains are over the first row.\n\
             FPS is frame to boxes at batch 1, on {}.",
            printable(&split.name),
            100.0 * COVERAGE,
            budget.resources.device,
        )
    }

    fn finish(&self, tables: &[Table], is_complete: bool, progress: Progress) -> Result<()> {
        let faults = Faults::new(progress.faults.concat());
        faults.note();
        let printed = if self.json {
            let (split, settings) = (&progress.split.name, &progress.budget.settings);
            terminal::print_json(&json!({
                "complete": is_complete, "split": split, "seeds": self.seeds, "settings": settings, "studies": tables,
            }))
        } else if tables.is_empty() {
            Ok(())
        } else {
            let all = Vec::from_iter(tables.iter().map(Table::markdown)).join("\n");
            terminal::print(format_args!("{all}\n{}", self.method(&progress)))
        };
        match progress.monitor.stop().filter(|_| !is_complete) {
            Some(Stop::Signal) => bail!("interrupted; go on with the same command and --resume"),
            Some(Stop::Time) => terminal::note("the time is up; go on with the same command and --resume"),
            None => {}
        }
        faults.ensure_no_errors().and(printed)
    }
}
