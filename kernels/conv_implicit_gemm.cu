// Dense convolution as an implicit matrix product on tensor cores, with bias, SiLU and residual in the epilogue.
//
// Data     NHWC channel views, f16, with f32 sums. Overwrites the outputs. A 1x1 may take its first channels from a map
//          of half the size, which is nearest upsampling and concat at no cost.
// Work     A block owns kPixels consecutive pixels of the batch by kChannels outputs, and streams both operands
//          through a ring of shared-memory stages. On small maps its warps split the depth and add up in a fixed order.
// Needs    Channel counts and view offsets that are multiples of 8, and weights packed in groups of 32.
// Bound by tensor throughput on wide layers, and by L2 traffic on small tiles. Narrow layers go to conv_chain.cu, which
// reads each input pixel once rather than once a tap.

#include "common/fragments.cuh"
#include "common/im2col.cuh"

template <int kPixels, int kChannels, int kWarpsDown, int kWarpsAcross, int kWarpsDeep, int kStages>
struct ImplicitGemm {
  static constexpr int kThreads = kWarpsDown * kWarpsAcross * kWarpsDeep * kWarpSize;
  static constexpr int kRows = kPixels / kWarpsDown / 16;
  using Tile = WarpTile<kRows, 4>;
  static constexpr int kGroups = kChannels / Tile::kChannels, kWarpGroups = kGroups / kWarpsAcross;
  static constexpr int kStepVectors = Tile::kVectors * kWarpSize, kGroupVectors = kTileSteps * kStepVectors;
  static constexpr int kInputBytes = kPixels * kTileRowBytes, kStageBytes = kInputBytes + kGroups * kGroupVectors * 16;
  static_assert(kGroupVectors % kThreads == 0 && kTileSteps % kWarpsDeep == 0);

  const GemmParams& p;
  const int down = warp_index() % kWarpsDown;
  const int across = warp_index() / kWarpsDown % kWarpsAcross;
  const int deep = warp_index() / (kWarpsDown * kWarpsAcross);
  // Blocks that share pixels are neighbours, so that they meet in L2.
  const int channel_blocks = ceil_div(p.channels, kChannels);
  const int first_pixel = blockIdx.x / channel_blocks * kPixels;
  const int first_group = blockIdx.x % channel_blocks * kGroups;
  const int depth_tiles = ceil_div(p.steps, kTileSteps);
  Tile tiles[kWarpGroups];

  DEVICE void copy_weights(int index, u8* stage) const {
    const uint4* source = reinterpret_cast<const uint4*>(p.weights) + index * kGroupVectors;
#pragma unroll
    for (int i = 0; i < kGroups * kGroupVectors; i += kThreads) {
      const int group = first_group + i / kGroupVectors, vector = i % kGroupVectors + threadIdx.x;
      const bool exists = index * kTileSteps + vector / kStepVectors < p.steps;
      copy_async(stage + kInputBytes + 16 * (i + threadIdx.x), source + group * p.steps * kStepVectors + vector,
                 exists);
    }
  }

  DEVICE void multiply_step(const u8* stage, int step) {
    const uint4* packed = reinterpret_cast<const uint4*>(stage + kInputBytes) + step * kStepVectors + lane_index();
    uint4 weights[kWarpGroups][Tile::kVectors];
#pragma unroll
    for (int i = 0; i < kWarpGroups * Tile::kVectors; ++i) {
      const int group = i / Tile::kVectors, vector = i % Tile::kVectors;
      weights[group][vector] = packed[(across * kWarpGroups + group) * kGroupVectors + vector * kWarpSize];
    }
    const u32 rows =
        shared_address(stage) + swizzled_offset(down * kRows * 16 + lane_index() % 16, 2 * step + lane_index() / 16);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const uint4 pixels = load_matrices(rows + row * 16 * kTileRowBytes);
#pragma unroll
      for (int group = 0; group < kWarpGroups; ++group) tiles[group].multiply(row, pixels, weights[group]);
    }
  }

  DEVICE void multiply() {
    // The first weights are on their way while the kernel before this one may still be running.
    const Im2col<kPixels, kThreads, true> input(p, first_pixel);
    for (int i = 0; i < min(kStages - 1, depth_tiles); ++i) copy_weights(i, shared_bytes + i * kStageBytes);
    wait_for_inputs();
#pragma unroll 1
    for (int i = 0; i < kStages - 1; ++i) {
      if (i < depth_tiles) input.copy_tile(p, i, shared_bytes + i * kStageBytes);
      commit_copies();
    }

    u8 *stage = shared_bytes, *freed = shared_bytes + (kStages - 1) * kStageBytes;
#pragma unroll 1
    for (int index = 0; index < depth_tiles; ++index) {
      wait_for_copies<kStages - 2>();
      __syncthreads();  // This stage has landed, and every warp has left the one before.
      if (const int ahead = index + kStages - 1; ahead < depth_tiles) {
        input.copy_tile(p, ahead, freed);
        copy_weights(ahead, freed);
      }
      commit_copies();

      // A whole tile has no branch between its steps, so the compiler overlaps their loads.
      const int steps = p.steps - index * kTileSteps;
      if (steps >= kTileSteps) {
#pragma unroll
        for (int step = 0; step < kTileSteps; step += kWarpsDeep) multiply_step(stage, step + deep);
      } else {
#pragma unroll 1
        for (int step = deep; step < steps; step += kWarpsDeep) multiply_step(stage, step);
      }
      freed = stage;
      stage = stage == shared_bytes + (kStages - 1) * kStageBytes ? shared_bytes : stage + kStageBytes;
    }
  }

  // Each warp finishes every kWarpsDeep-th octet of pixels, from the sums of all the warps that split the depth.
  DEVICE void finish_split(const Map& output, int channel) {
    static_assert(kWarpsDeep == 1 || kWarpGroups == 1);
    const auto partial = [&](int from, int octet, int half) {
      const int warp = (from * kWarpsAcross + across) * kWarpsDown + down;
      return shared_bytes + (((warp * 2 * kRows + octet) * 2 + half) * kWarpSize + lane_index()) * sizeof(float4);
    };
    __syncthreads();  // Nobody reads the stages any more.
#pragma unroll
    for (int octet = 0; octet < 2 * kRows; ++octet) {
      const Floats<8> sums = tiles[0].result(octet);
      store(partial(deep, octet, 0), float4{sums[0], sums[1], sums[2], sums[3]});
      store(partial(deep, octet, 1), float4{sums[4], sums[5], sums[6], sums[7]});
    }
    __syncthreads();
    for (int octet = deep; octet < 2 * kRows; octet += kWarpsDeep) {
      Floats<8> sums{};
#pragma unroll
      for (int from = 0; from < kWarpsDeep; ++from) {
        const float4 low = load<float4>(partial(from, octet, 0)), high = load<float4>(partial(from, octet, 1));
        accumulate(sums, Floats<8>{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w});
      }
      finish_gemm_pixel(p, output, pixel_of(octet), channel, sums, load_residual(p, pixel_of(octet), channel));
    }
  }

  DEVICE int pixel_of(int octet) const { return first_pixel + down * kRows * 16 + octet * 8 + lane_index() / 4; }
  DEVICE int channel_of(int group) const { return Tile::first_channel(first_group + across * kWarpGroups + group); }

  DEVICE void run() {
#pragma unroll
    for (int group = 0; group < kWarpGroups; ++group) {
      tiles[group].start_from(deep == 0 ? load<Floats<8>>(p.bias + channel_of(group)) : Floats<8>{});
    }
    multiply();
#pragma unroll
    for (int group = 0; group < kWarpGroups; ++group) {
      const int channel = channel_of(group);
      const Map output = output_from(p.outputs, channel);
      if constexpr (kWarpsDeep > 1) {
        finish_split(output, channel);
      } else {
        Halves<kChunk> residuals[2 * kRows];
#pragma unroll
        for (int octet = 0; octet < 2 * kRows; ++octet) residuals[octet] = load_residual(p, pixel_of(octet), channel);
#pragma unroll
        for (int octet = 0; octet < 2 * kRows; ++octet) {
          finish_gemm_pixel(p, output, pixel_of(octet), channel, tiles[group].result(octet), residuals[octet]);
        }
      }
    }
  }
};

#define DEFINE_KERNEL(pixels, channels, down, across, deep, stages)                                     \
  extern "C" __global__ __launch_bounds__(down * across * deep * kWarpSize) void                        \
      conv_implicit_gemm_##pixels##x##channels##_stages##stages(const __grid_constant__ GemmParams p) { \
    ImplicitGemm<pixels, channels, down, across, deep, stages>{p}.run();                                \
  }
FOR_EACH_GEMM_TILES(DEFINE_KERNEL)
