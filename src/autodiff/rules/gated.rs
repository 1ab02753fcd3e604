//! The ops that work something small out from means or weights, and then scale or filter a map with it.

use super::Rules;
use crate::autodiff::step::Function;
use crate::autodiff::tape::{Product, Tensor};
use crate::graph::{Affine, DynamicConv, ParameterId, SCSA_HEADS, SCSA_STRIPS, SCSA_WINDOW, Scsa, Shape};
use crate::plan::View;
use crate::plan::step::Gates;

impl Rules<'_> {
    fn whole_map(&self, x: View) -> [usize; 2] {
        let Shape { height, width, .. } = self.tape.shape(x);
        [height, width]
    }

    pub(super) fn scsa(&mut self, scsa: Scsa, x: View, output: View) {
        let ([height, width], (taps, bias)) = (self.whole_map(x), self.strips(scsa.strips, x.channels));
        let gates = [([1, width], scsa.row_norm), ([height, 1], scsa.column_norm)].map(|(window, norm)| {
            let means = self.tape.means(x, window);
            let filtered = self.tape.filter_lines(&means, &taps, Some(&bias));
            let normed = self.group_norm(&filtered, SCSA_STRIPS.len(), norm);
            (self.tape.sigmoid(&normed), window)
        });
        let gated = self.tape.map(self.tape.shape(x));
        self.tape.combine(vec![Product { map: x, gates: gates.into() }], gated);

        let pooled = self.tape.means(gated, [height, width].map(|side| side.min(SCSA_WINDOW)));
        let gate = self.channel_attention(scsa, &pooled);
        self.tape.combine(vec![Product { map: gated, gates: vec![(gate, [height, width])] }], output);
    }

    /// The four quarters' filters, centred in one `[tap][channel]`, and their biases.
    fn strips(&mut self, strips: [Affine; 4], channels: usize) -> (Tensor, Tensor) {
        let (quarter, mut all) = (channels / strips.len(), self.tape.work(&[Gates::STRIP_TAPS, channels]));
        let biases = self.tape.parameters(&[channels], self.group(strips[0].bias));
        for (index, (strip, length)) in strips.into_iter().zip(SCSA_STRIPS).enumerate() {
            let own = self.taps(strip.weight, 1, quarter);
            let part = all.slice(0, (Gates::STRIP_TAPS - length) / 2, length).slice(1, index * quarter, quarter);
            all.live |= self.tape.contract_into("tc = tc", &[&own], 1.0, &part);
            self.house(strip.bias, &biases.slice(0, index * quarter, quarter), &[[quarter, 1]]);
        }
        (all, biases)
    }

    fn group_norm(&mut self, x: &Tensor, groups: usize, norm: Affine) -> Tensor {
        let [images, positions, channels] = x.sides[..] else { unreachable!("means have three axes") };
        let standard = self.tape.apply(Function::Standardise, x, [images, positions, groups, channels / groups]);
        let [weight, bias] = [norm.weight, norm.bias].map(|id| self.vector(id, channels));
        self.tape.contract("npc * c + c = npc", &[&standard, &weight, &bias], 1.0)
    }

    /// A channel is a token and its windows are the features. Their average commutes with the mixing, so comes first.
    fn channel_attention(&mut self, scsa: Scsa, pooled: &Tensor) -> Tensor {
        let [images, windows, channels] = pooled.sides[..] else { unreachable!("means have three axes") };
        let (normed, span) = (self.group_norm(pooled, 1, scsa.window_norm), channels / SCSA_HEADS);
        let [queries, keys] = [scsa.query, scsa.key].map(|id| {
            let scales = self.vector(id, channels);
            self.tape.contract("nwc * c = nwc", &[&normed, &scales], 1.0).reshape(&[images, windows, SCSA_HEADS, span])
        });
        let logits = self.tape.contract("nwhi * nwhj = nhij", &[&queries, &keys], (span as f32).sqrt().recip());
        let shares = self.tape.apply(Function::Softmax, &logits, [images, 1, channels, span]);
        let scales = self.vector(scsa.value, channels);
        let values = self.tape.contract("nwc * c = nc", &[&normed, &scales], (windows as f32).recip());
        let mixed =
            self.tape.contract("nhij * nhj = nhi", &[&shares, &values.reshape(&[images, SCSA_HEADS, span])], 1.0);
        self.tape.sigmoid(&mixed)
    }

    pub(super) fn dynamic_conv(&mut self, conv: DynamicConv, x: View, multiply_adds: usize, output: View) {
        let (images, count, own) = (self.tape.batch, conv.expert_count, self.count(conv.routing.weight));
        let means = self.tape.means(x, self.whole_map(x)).reshape(&[images, x.channels]);
        let routes =
            self.parameter(conv.routing.weight, &[count, x.channels], &[[count, x.channels], [own / count, 1]]);
        let bias = self.vector(conv.routing.bias, count);
        let logits = self.tape.contract("nc * ec + e = ne", &[&means, &routes, &bias], 1.0);
        let shares = self.tape.sigmoid(&logits);

        let experts = self.filter(conv.experts, x.channels, output.channels);
        let flat = experts.reshape(&[count, experts.array.length / count]);
        let mixed = self.tape.contract("ne * ew = nw", &[&shares, &flat], 1.0);
        let filters = mixed.reshape(&[&[images], &experts.sides[1..]].concat());
        self.tape.conv(x, (&filters, None), 1, multiply_adds, output);
    }

    pub(super) fn eca(&mut self, taps: ParameterId, x: View, output: View) {
        let means = self.tape.means(x, self.whole_map(x)).reshape(&[self.tape.batch, x.channels, 1]);
        let taps = self.taps(taps, 1, 1);
        let filtered = self.tape.filter_lines(&means, &taps, None);
        let gates = vec![(self.tape.sigmoid(&filtered), self.whole_map(x))];
        self.tape.combine(vec![Product { map: x, gates }], output);
    }

    pub(super) fn weighted_sum(&mut self, weights: ParameterId, maps: &[View], output: View) {
        let weights = self.vector(weights, maps.len());
        let shares = self.tape.apply(Function::Shares, &weights, [1, 1, 1, maps.len()]);
        let product = |(index, &map): (usize, &View)| {
            let mut gate = self.tape.work(&[self.tape.batch, map.channels]);
            gate.live = self.tape.contract_into("i = nc", &[&shares.slice(0, index, 1)], 1.0, &gate);
            Product { map, gates: vec![(gate, self.whole_map(map))] }
        };
        let products = maps.iter().enumerate().map(product).collect();
        self.tape.combine(products, output);
    }
}
