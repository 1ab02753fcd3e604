//! How far a set's figures would move with other photos of the same kind.

use fastrand::Rng;

use super::matching::counts;
use super::ranking::Ranking;
use super::{Figures, Outcome, mean, rank};
use crate::Result;

/// Precision and recall at one threshold, mAP50 and mAP50-95.
pub type Headline = [f64; 4];

/// The share of resamples that an [`Interval`] holds.
pub const COVERAGE: f64 = 0.95;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// The percentile interval of at least one value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let outside = ((1.0 - COVERAGE) / 2.0 * values.len() as f64) as usize;
        Self { low: values[outside], high: values[values.len() - 1 - outside] }
    }

    pub fn holds_zero(self) -> bool {
        (self.low..=self.high).contains(&0.0)
    }
}

impl Figures {
    pub fn headline(&self) -> Headline {
        [self.precision, self.recall, self.map50, self.map50_95].map(Option::unwrap_or_default)
    }
}

/// The figures of `count` sets of the same size, drawn from these photos with replacement. The draws depend on the
/// labels alone, so two models' resamples of one set are paired, and their differences show what the models change.
pub fn resample(outcomes: &[Outcome], classes: usize, threshold: f32, count: usize) -> Result<Vec<Headline>> {
    let (_, rankings) = rank(outcomes, classes)?;
    let mut random = Rng::with_seed(0);
    let draws = std::iter::repeat_with(|| {
        let mut copies = vec![0; outcomes.len()];
        (0..outcomes.len()).for_each(|_| copies[random.usize(..outcomes.len())] += 1);
        copies
    });
    Ok(draws.flat_map(|copies| headline(outcomes, &rankings, &copies, threshold)).take(count).collect())
}

/// With so many copies of each photo. `None` if they have no labelled box.
fn headline(outcomes: &[Outcome], rankings: &[Ranking], copies: &[usize], threshold: f32) -> Option<Headline> {
    let mut instances = vec![0; rankings.len()];
    for (outcome, copies) in outcomes.iter().zip(copies) {
        outcome.labels.iter().filter(|label| counts(label, 0)).for_each(|label| instances[label.class] += copies);
    }
    let scored = rankings.iter().zip(instances).filter(|&(_, instances)| instances > 0);
    let of_class = |(ranking, instances): (&Ranking, _)| {
        Figures::of_class(&ranking.with_copies(copies, instances), threshold).headline()
    };
    let classes: Vec<_> = scored.map(of_class).collect();
    let mean_of = |figure| mean(classes.iter().map(|class: &Headline| class[figure])).unwrap_or_default();
    (!classes.is_empty()).then(|| std::array::from_fn(mean_of))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Detection;
    use crate::data::Label;
    use crate::score::Scores;

    /// Each box is found with this chance, more or less exactly, and each photo has a false one.
    fn outcomes(photos: usize, chance: f32, random: &mut Rng) -> Vec<Outcome> {
        let photo = |photo: usize| {
            let labels = Vec::from_iter((0..photo % 3).map(|class| Label::new(class, [0.0, 0.0, 50.0, 50.0])));
            let mut detections =
                vec![Detection { class: photo % 2, score: random.f32(), bounds: [60., 60., 70., 70.] }];
            for &Label { class, .. } in &labels {
                let found = Detection { class, score: random.f32(), bounds: [0., 0., 50., 30. + 20. * random.f32()] };
                detections.extend((random.f32() < chance).then_some(found));
            }
            Outcome { labels, detections }
        };
        (0..photos).map(photo).collect()
    }

    #[test]
    fn a_resample_scores_as_its_photos_do() {
        let mut random = Rng::with_seed(1);
        for _ in 0..20 {
            let outcomes = outcomes(30, 0.7, &mut random);
            let copies = Vec::from_iter(outcomes.iter().map(|_| random.usize(..4)));
            let drawn = outcomes.iter().zip(&copies).flat_map(|(outcome, &copies)| vec![outcome.clone(); copies]);
            let expected = Scores::of(&Vec::from_iter(drawn), 2, Some(0.4)).unwrap().overall.headline();
            assert_eq!(headline(&outcomes, &rank(&outcomes, 2).unwrap().1, &copies, 0.4), Some(expected));
        }
    }

    #[test]
    fn intervals_tell_a_gain_from_noise() {
        let mut random = Rng::with_seed(2);
        let mut recalls = |chance| resample(&outcomes(150, chance, &mut random), 2, 0.0, 200).unwrap();
        let mut is_noise = |chance| {
            let (base, other) = (recalls(0.6), recalls(chance));
            Interval::of(base.iter().zip(other).map(|(base, other)| other[1] - base[1])).holds_zero()
        };
        assert!((0..20).filter(|_| is_noise(0.6)).count() >= 17);
        assert!((0..5).all(|_| !is_noise(0.95)));
    }
}
