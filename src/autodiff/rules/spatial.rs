//! DySample and the wavelet convolution, as convolutions around a step that moves pixels.

use super::{Rules, check_aligned, unsupported};
use crate::Result;
use crate::autodiff::step::{Blocks, Sample, Target};
use crate::autodiff::tape::Tensor;
use crate::graph::{DySample, Node, ParameterId, SAMPLE_GROUPS, Shape, Wavelet};
use crate::plan::View;

/// An x and a y for each group, at each of the four pixels that one becomes.
const OFFSETS: usize = 2 * SAMPLE_GROUPS * 4;

impl Rules<'_> {
    pub(super) fn dysample(&mut self, node: &Node, sample: DySample, input: View, output: View) -> Result<()> {
        if !node.shape.channels.is_multiple_of(SAMPLE_GROUPS) {
            return Err(unsupported(node, "DySample's channels do not split into its groups"));
        }
        check_aligned(node, "the channels of a group", [node.shape.channels / SAMPLE_GROUPS])?;
        let multiply_adds = self.graph.node_flops(node) as usize / 2 / (1 + sample.scope.iter().len());
        let mut project = |weight: ParameterId, bias: Option<ParameterId>| {
            let (weights, bias) = match sample.shuffle_first {
                true => (self.shuffled_filter(weight, input.channels), bias.map(|id| self.shuffled_bias(id))),
                false => (self.filter(weight, input.channels, OFFSETS), bias.map(|id| self.vector(id, OFFSETS))),
            };
            let map = self.tape.map(Shape { channels: OFFSETS, ..self.tape.shape(input) });
            self.tape.buffers[map.buffer].precise = true;
            self.tape.conv(input, (&weights, bias), 1, multiply_adds, map);
            map
        };
        let offsets = project(sample.offset.weight, Some(sample.offset.bias));
        let scope = sample.scope.map(|weight| project(weight, None));
        self.tape.sample(Sample { input, offsets, scope, output });
        Ok(())
    }

    /// A pixel shuffle and then a filter is a filter of four times the channels each way, in which each of the four
    /// pixels reads only its own.
    fn shuffled_filter(&mut self, id: ParameterId, inputs: usize) -> Tensor {
        let own = self.filter(id, inputs / 4, OFFSETS / 4);
        let mut spread = self.tape.work(&[1, inputs, OFFSETS]);
        let places = spread.strided(&[[inputs / 4, 4 * OFFSETS], [OFFSETS / 4, 4], [4, OFFSETS + 1]]);
        spread.live = self.tape.contract_into("tio = iop", &[&own], 1.0, &places);
        spread
    }

    fn shuffled_bias(&mut self, id: ParameterId) -> Tensor {
        let (own, mut spread) = (self.vector(id, OFFSETS / 4), self.tape.work(&[OFFSETS / 4, 4]));
        spread.live = self.tape.contract_into("o = op", &[&own], 1.0, &spread);
        spread.reshape(&[OFFSETS])
    }

    /// The scales go into the filters, which are far smaller than the maps.
    pub(super) fn wavelet(&mut self, wavelet: Wavelet, x: View, output: View) {
        let (Shape { height, width, channels }, own) = (self.tape.shape(x), self.count(wavelet.base_scale));
        let (taps, bias) = (self.taps(wavelet.base.weight, 1, channels), self.vector(wavelet.base.bias, channels));
        let scale = self.vector(wavelet.base_scale, channels);
        let taps = self.tape.contract("tc * c = tc", &[&taps, &scale], 1.0);
        let bias = self.tape.contract("c * c = c", &[&bias, &scale], 1.0);
        let band_taps = self.taps(wavelet.bands, 4, channels);
        let band_scale = self.parameter(wavelet.band_scale, &[4 * channels], &[[own, 1], [4, channels]]);
        let band_taps = self.tape.contract("tc * c = tc", &[&band_taps, &band_scale], 1.0);

        let coarse = Shape { height: height.div_ceil(2), width: width.div_ceil(2), channels: 4 * channels };
        let [bands, filtered] = [coarse; 2].map(|shape| self.tape.map(shape));
        self.tape.depthwise(x, &taps, Some(bias), output);
        self.tape.resize(x, Blocks::Haar, false, Target { view: bands, add: false });
        self.tape.depthwise(bands, &band_taps, None, filtered);
        self.tape.resize(filtered, Blocks::Haar, true, Target { view: output, add: true });
    }
}
