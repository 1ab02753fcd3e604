//! The numbers that change as a run goes on: learning rates, momentum, accumulation, the average's decay and the loss
//! scale.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use super::{Method, Settings};
use crate::gradient::{Optimizer, Update};

const SECOND_BETA: f64 = 0.999;

/// For [`Settings::resolved`] settings. Steps count from 0 through all epochs.
pub struct Schedule<'a> {
    pub settings: &'a Settings,
    pub steps_an_epoch: usize,
}

fn between(from: f64, to: f64, share: f64) -> f64 {
    from + (to - from) * share
}

impl Schedule<'_> {
    pub fn steps(&self) -> usize {
        self.steps_an_epoch * self.settings.epochs
    }

    /// Rises to 1 at the warm-up's last step.
    fn warmth(&self, step: usize) -> f64 {
        ((step + 1) as f64 / self.settings.warmup_steps.unwrap_or(0).max(1) as f64).min(1.0)
    }

    fn batches_an_update(&self, warmth: f64) -> f64 {
        between(1.0, self.settings.nbs as f64 / self.settings.batch as f64, warmth).round().max(1.0)
    }

    /// Whether an update follows this step, which is the last of `pending` without one.
    pub fn is_due(&self, step: usize, pending: usize) -> bool {
        pending as f64 >= self.batches_an_update(self.warmth(step)) || step + 1 == self.steps()
    }

    /// The learning rate at this step, of parameters whose warm-up begins at `first`.
    pub fn rate(&self, step: usize, first: f64) -> f64 {
        let Settings { lr0, lrf, cos_lr, .. } = *self.settings;
        let done = step as f64 / (self.steps() - 1).max(1) as f64;
        let fallen = if cos_lr { (1.0 - (PI * done).cos()) / 2.0 } else { done };
        between(first, lr0.unwrap_or(0.0) * between(1.0, lrf, fallen), self.warmth(step))
    }

    /// The update after this step, when `applied` others have taken effect.
    pub fn update(&self, step: usize, applied: usize, loss_scale: f32) -> Update {
        let (settings, count) = (self.settings, (applied + 1) as f64);
        let momentum = settings.momentum.unwrap_or(0.0);
        let optimizer = if settings.optimizer == Method::Sgd {
            let momentum = between(settings.warmup_momentum.unwrap_or(momentum), momentum, self.warmth(step));
            Optimizer::Sgd { momentum: momentum as f32 }
        } else {
            let betas = [momentum, SECOND_BETA];
            let corrections = betas.map(|beta| (1.0 - beta.powf(count)) as f32);
            Optimizer::AdamW { betas: betas.map(|beta| beta as f32), corrections }
        };
        let photos = settings.batch as f64 * self.batches_an_update(1.0);
        Update {
            optimizer,
            rates: [0.0, 0.0, settings.warmup_bias_lr.unwrap_or(0.0)].map(|first| self.rate(step, first) as f32),
            decay: (settings.weight_decay * photos / settings.nbs as f64) as f32,
            loss_scale,
            clip: settings.clip as f32,
            average_decay: (settings.ema_decay * (1.0 - (-count / settings.ema_ramp).exp())) as f32,
        }
    }
}

/// What the loss is multiplied by, so that small gradients survive FP16. It halves at each overflow, and doubles after
/// a long time without one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LossScale {
    pub value: f32,
    calm_updates: usize,
}

impl LossScale {
    /// The loss is already a sum over the batch, so a larger start would only waste updates on overflows.
    pub const FIRST: Self = Self { value: 1024.0, calm_updates: 0 };
    const CALM_UPDATES: usize = 2000;
    const LARGEST: f32 = 65536.0;

    pub fn after(self, overflowed: bool) -> Self {
        match self.calm_updates + 1 {
            _ if overflowed => Self { value: (self.value / 2.0).max(1.0 / Self::LARGEST), calm_updates: 0 },
            Self::CALM_UPDATES.. => Self { value: (self.value * 2.0).min(Self::LARGEST), calm_updates: 0 },
            calm_updates => Self { calm_updates, ..self },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_warms_up_and_then_falls_along_a_line_or_a_cosine() {
        let line = Settings { epochs: 1, lr0: Some(2.0), lrf: 0.1, warmup_steps: Some(4), ..Settings::default() };
        let cosine = Settings { cos_lr: true, ..line.clone() };
        for (settings, step, expected) in
            [(&line, 0, 0.5), (&line, 25, 1.55), (&line, 100, 0.2), (&cosine, 25, 1.736_396), (&cosine, 100, 0.2)]
        {
            let rate = Schedule { settings, steps_an_epoch: 101 }.rate(step, 0.0);
            assert!((rate - expected).abs() < 1e-6, "{rate} at step {step}");
        }
    }

    #[test]
    fn gradients_add_up_after_the_warm_up_and_the_last_step_applies_them() {
        let settings = Settings { epochs: 1, batch: 16, nbs: 64, warmup_steps: Some(6), ..Settings::default() };
        let (schedule, mut pending) = (Schedule { settings: &settings, steps_an_epoch: 16 }, 0);
        let due = (0..16).filter(|&step| {
            pending += 1;
            schedule.is_due(step, pending).then(|| pending = 0).is_some()
        });
        assert_eq!(Vec::from_iter(due), [1, 5, 9, 13, 15]);
    }

    #[test]
    fn the_loss_scale_halves_at_an_overflow_and_doubles_after_a_calm() {
        let after_calm = |updates| (0..updates).fold(LossScale::FIRST.after(true), |scale, _| scale.after(false)).value;
        assert_eq!([0, 1999, 2000, 100_000].map(after_calm), [512.0, 512.0, 1024.0, 65536.0]);
    }
}
