//! One step of the optimizer, with every scheduled number already worked out.

/// Parameters that share a learning rate and decay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Weights of two or more dimensions. Only these decay.
    Filters,
    /// The other weights, such as a norm's.
    Scales,
    Biases,
    /// Running statistics and frozen layers. Only their average moves.
    Fixed,
}

/// For a clipped gradient `g`, a parameter `p`, and moments `m` and `v` that start at zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Optimizer {
    /// With Nesterov's momentum: `g += decay * p`, `m = momentum * m + g`, `p -= rate * (g + momentum * m)`.
    Sgd { momentum: f32 },
    /// `m` and `v` are running means of `g` and its square. `p *= 1 - rate * decay`, then
    /// `p -= rate * (m / corrections[0]) / (sqrt(v / corrections[1]) + ADAM_EPSILON)`.
    AdamW { betas: [f32; 2], corrections: [f32; 2] },
}

impl Optimizer {
    pub const ADAM_EPSILON: f32 = 1e-8;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Update {
    pub optimizer: Optimizer,
    /// For filters, scales and biases.
    pub rates: [f32; 3],
    pub decay: f32,
    /// What the gradients were multiplied by, and must be divided by.
    pub loss_scale: f32,
    /// Gradients with a larger L2 norm, taken over all of them, shrink to it.
    pub clip: f32,
    /// Afterwards the average keeps this share of itself, and takes the rest from the parameters.
    pub average_decay: f32,
}

impl Update {
    /// What clipping multiplies gradients of this norm by. The small term is PyTorch's.
    pub(crate) fn shrinkage(&self, norm: f32) -> f32 {
        (self.clip / (norm + 1e-6)).min(1.0)
    }

    /// The learning rate and decay of a group that learns.
    pub(crate) fn pace(&self, group: Group) -> Option<[f32; 2]> {
        match group {
            Group::Filters => Some([self.rates[0], self.decay]),
            Group::Scales => Some([self.rates[1], 0.0]),
            Group::Biases => Some([self.rates[2], 0.0]),
            Group::Fixed => None,
        }
    }
}
