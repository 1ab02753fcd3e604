// Depthwise convolution for training, which with turned taps is its own input's gradient, and its filter's gradient.
//
// Data     NHWC channel views, f16, with f32 taps and sums. The filter overwrites its target or adds to it. Its
//          gradient overwrites one part a block, which `add_parts` then adds in a fixed order.
// Work     A thread keeps to a few channels, with all their taps in registers, and takes patch after patch: a short
//          column of pixels. Neighbouring rows of threads take neighbouring patches, and share their halos through L1.
// Grid     Channels, then patches.
// Bound by memory traffic, and at 5x5 about as much by FP32 arithmetic.

#include "train/sums.cuh"

#include "params/depthwise.cuh"

template <int kSize, int kCount>
struct Depthwise {
  static constexpr int kReach = kSize / 2, kTaps = kSize * kSize;
  using Values = Floats<kCount>;

  struct Patch {
    int x, top, first_pixel;
  };

  const DepthwiseParams& p;
  const Place place{p.columns};
  const int channel = place.group * kCount, channels = p.columns.groups * kCount;

  template <class Use>
  DEVICE void for_each_patch(const Use& use) const {
    const u32 patches_down = ceil_div(p.height, PATCH_ROWS);
#pragma unroll 1
    for (u32 patch = blockIdx.y * place.rows + place.row; patch < p.patches; patch += gridDim.y * place.rows) {
      const u32 band = patch / p.width, image = band / patches_down;
      const int x = patch - band * p.width, top = (band - image * patches_down) * PATCH_ROWS;
      use(Patch{x, top, int(image * p.height + top) * p.width + x});
    }
  }

  static DEVICE Values read(const f16* source, bool exists) {
    return widen(exists ? load<Halves<kCount>>(source) : Halves<kCount>{});
  }

  // Calls `use` with each row from kHalo above the patch to kHalo below it, its address, and whether the map has it.
  template <int kHalo = 0, class Use>
  DEVICE void walk_down(const Map& map, const Patch& patch, const Use& use) const {
    f16* pixel = at(map, patch.first_pixel - kHalo * p.width, channel);
#pragma unroll
    for (int row = -kHalo; row < PATCH_ROWS + kHalo; ++row, pixel += p.width * map.pitch) {
      use(row, pixel, in_range(patch.top + row, p.height));
    }
  }

  // Calls `use` with each row of the patch, each tap, and the input under that tap, which it loads only once.
  template <class Use>
  DEVICE void sweep(const Patch& patch, const Use& use) const {
    walk_down<kReach>(p.input, patch, [&](int line, const f16* centre, bool exists) {
#pragma unroll
      for (int right = -kReach; right <= kReach; ++right) {
        const Values input = read(centre + right * p.input.pitch, exists && in_range(patch.x + right, p.width));
#pragma unroll
        for (int down = -kReach; down <= kReach; ++down) {
          if (in_range(line - down, PATCH_ROWS)) use(line - down, kTaps / 2 + down * kSize + right, input);
        }
      }
    });
  }

  DEVICE void filter() const {
    wait_for_inputs();
    if (!place.exists) return;
    Values taps[kTaps];
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      taps[tap] = load<Values>(p.taps + (p.turned ? kTaps - 1 - tap : tap) * channels + channel);
    }
    const Values bias = p.bias ? load<Values>(p.bias + channel) : Values{};
    for_each_patch([&](const Patch& patch) {
      Values sums[PATCH_ROWS];
      walk_down(p.target.map, patch, [&](int row, const f16* held, bool exists) {
        sums[row] = read(held, exists && p.target.add);
        accumulate(sums[row], bias);
      });
      sweep(patch, [&](int row, int tap, const Values& input) { accumulate(sums[row], input, taps[tap]); });
      walk_down(p.target.map, patch, [&](int row, f16* target, bool exists) {
        if (exists) store(target, narrow(sums[row]));
      });
    });
  }

  DEVICE void filter_gradient() const {
    wait_for_inputs();
    Values sums[kTaps] = {};
    if (place.exists) {
      for_each_patch([&](const Patch& patch) {
        Values gradients[PATCH_ROWS];
        walk_down(p.output_gradient, patch,
                  [&](int row, const f16* source, bool exists) { gradients[row] = read(source, exists); });
        sweep(patch, [&](int row, int tap, const Values& input) { accumulate(sums[tap], input, gradients[row]); });
      });
    }
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const Values total = sum_down(place, sums[tap]);
      if (place.exists && place.row == 0) store(p.parts + (blockIdx.y * kTaps + tap) * channels + channel, total);
    }
  }
};

#define DEFINE_KERNEL(name, size, count)                                                                             \
  extern "C" __global__ __launch_bounds__(COLUMN_THREADS, DEPTHWISE_RESIDENT_BLOCKS) void depthwise_##name##_##size( \
      const __grid_constant__ DepthwiseParams p) {                                                                   \
    Depthwise<size, count>{p}.name();                                                                                \
  }
#define DEFINE_KERNELS(size, count) DEFINE_KERNEL(filter, size, count) DEFINE_KERNEL(filter_gradient, size, count)
FOR_EACH_DEPTHWISE_SHAPES(DEFINE_KERNELS)
