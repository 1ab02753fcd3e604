// One warpgroup's tile of a matrix product, whose factors stream through a ring of shared-memory stages.
//
// A stage holds four steps of the depth in swizzled 128-byte rows, which both ldmatrix and wgmma can read. So Hopper
// and the older cards differ only in the instruction that multiplies.
#pragma once

#include <type_traits>

#include "common/hopper.cuh"
#include "train/image_taps.cuh"
#include "train/sums.cuh"

#include "params/conv.cuh"

constexpr int kSlabBytes = SLAB_ROWS * kTileRowBytes;
static_assert(SLAB_ROWS == GEMM_DEPTH && SLAB_ROWS == 16 * PRODUCT_THREADS / kWarpSize);

#if __CUDA_ARCH__ >= 800
constexpr int kStages = PRODUCT_STAGES;
#else
constexpr int kStages = PRODUCT_STAGES - 1;
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWgmma = true;
#else
constexpr bool kHasWgmma = false;
#endif

// What a kernel is made for.
enum Kind {
  kPlain,
  // The left factor is `ImageTaps`.
  kImage,
  // The depth is 8, which is half of a step.
  kShallow,
  // Much of the last slab is empty. Warps can each sit out, whereas wgmma takes all of it.
  kShort,
};

template <Kind kKind, int kPixels>
using Taps = std::conditional_t<kKind == kImage, ImageTaps<kPixels>, Im2col<kPixels, PRODUCT_THREADS, false>>;

// The result is kSlabs slabs of rows by kChannels columns, and a warp has 16 rows of each slab. The depth runs along
// the rows of both factors, or down them if they are turned.
template <Kind kKind, int kSlabs, int kChannels, bool kTurned>
struct Product {
  using Tile = WarpTile<kSlabs, (kChannels < 32 ? kChannels : 32) / 8>;
  static constexpr int kGroups = kChannels / Tile::kChannels;
  static constexpr int kLeftBytes = kSlabs * kSlabBytes;
  // ldmatrix reads 16 columns at a time.
  static constexpr int kColumns = kChannels < 16 ? 16 : kChannels;
  static constexpr int kStageBytes =
      kLeftBytes + (kTurned && kColumns < SLAB_ROWS ? SLAB_ROWS : kColumns) * kTileRowBytes;
  // Narrower tiles wait for memory whichever instruction they use.
  static constexpr bool kByWgmma = kHasWgmma && kKind == kPlain && kChannels % 64 == 0;

  // Each is 16 of the depth.
  const int steps;
  u8* const ring = shared_bytes + (kByWgmma ? -shared_address(shared_bytes) % kSwizzleBytes : 0);
  Tile tiles[kGroups];

  static DEVICE int row_of(int octet) {
    return octet / 2 * SLAB_ROWS + warp_index() * 16 + octet % 2 * 8 + lane_index() / 4;
  }

  DEVICE void multiply_step(u32 left, int step) {
    // The lanes give the rows of four matrices, which go down first or across first.
    const int lane = lane_index(), down_first[2] = {lane % 16, lane / 16};
    const int across_first[2] = {lane / 16 * 8 + lane % 8, lane / 8 % 2};
    uint4 rows[kSlabs];
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const u32 start = left + slab * kSlabBytes;
      rows[slab] = kTurned
                       ? load_matrices_transposed(start + step * 16 * kTileRowBytes +
                                                  swizzled_offset(across_first[0], 2 * warp_index() + across_first[1]))
                       : load_matrices(start + warp_index() * 16 * kTileRowBytes +
                                       swizzled_offset(down_first[0], 2 * step + down_first[1]));
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      uint4 columns[Tile::kVectors];
#pragma unroll
      for (int i = 0; i < Tile::kVectors; ++i) {
        const int sixteen = group * Tile::kVectors + i;
        const u32 start =
            left + kLeftBytes + (kTurned ? sixteen / 4 * SLAB_ROWS + 16 * step : 16 * sixteen) * kTileRowBytes;
        columns[i] =
            kTurned ? load_matrices_transposed(start + swizzled_offset(down_first[0], sixteen % 4 * 2 + down_first[1]))
                    : load_matrices(start + swizzled_offset(across_first[0], 2 * step + across_first[1]));
      }
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        if constexpr (kKind == kShallow) {
#pragma unroll
          for (int i = 0; i < 2 * Tile::kVectors; ++i)
            mma_depth8(tiles[group].sums[slab][i], rows[slab].x, rows[slab].y,
                       i % 2 ? columns[i / 2].z : columns[i / 2].x);
        } else {
          tiles[group].multiply(slab, rows[slab], columns);
        }
      }
    }
  }

  template <int kWantedSlabs>
  DEVICE void start_steps(u32 left, int count) {
    int step = 0;
#pragma unroll 1
    do {
      const u32 start = left + step * (kTurned ? 16 * kTileRowBytes : 32), slab_bytes = kTurned ? kSlabBytes : 0;
      begin_products();
#pragma unroll
      for (int slab = 0; slab < kWantedSlabs; ++slab) {
        start_product<kTurned>(tiles, slab, describe_matrix(start + slab * kSlabBytes, slab_bytes),
                               describe_matrix(start + kLeftBytes, slab_bytes));
      }
      commit_products();
    } while (++step < count);
  }

  // `copy` starts filling a stage with the four steps of that number: the left factor, and kLeftBytes on, the right.
  template <class Copy>
  DEVICE void copy_ahead(int index, u8* stage, const Copy& copy) const {
    if (index * kTileSteps < steps) copy(index, stage);
    commit_copies();
  }

  // The sums can be given their first values while these copies are on their way.
  template <class Copy>
  DEVICE void fill(const Copy& copy) const {
#pragma unroll 1
    for (int index = 0; index < kStages - 1; ++index) copy_ahead(index, ring + index * kStageBytes, copy);
  }

  // The sums of rows from `wanted_rows` on may be left out.
  template <class Copy>
  DEVICE void multiply(const Copy& copy, int wanted_rows) {
    // The choice lies outside the loop, as the compiler keeps wgmma asynchronous only where it can follow the sums.
    if constexpr (kByWgmma && kSlabs > 1) {
      if (wanted_rows <= SLAB_ROWS) return multiply_slabs<1>(copy, wanted_rows);
    }
    multiply_slabs<kSlabs>(copy, wanted_rows);
  }

  template <int kWantedSlabs, class Copy>
  DEVICE void multiply_slabs(const Copy& copy, int wanted_rows) {
    u8 *stage = ring, *freed = ring + (kStages - 1) * kStageBytes;
    if constexpr (kByWgmma) pin_sums(tiles);
    int index = 0;
#pragma unroll 1
    do {
      const int own_steps = min(steps - index * kTileSteps, kTileSteps);
      wait_for_copies<kStages - 2>();
      if constexpr (kByWgmma) fence_async_proxy();
      __syncthreads();  // This stage has landed, and every warp has left the one before.
      if constexpr (kByWgmma) {
        start_steps<kWantedSlabs>(shared_address(stage), own_steps);
        copy_ahead(index + kStages - 1, freed, copy);
        wait_for_products<0>();
        pin_sums(tiles);
      } else {
        copy_ahead(index + kStages - 1, freed, copy);
        const int needed_steps = 16 * warp_index() < wanted_rows ? own_steps : 0;
        // A whole stage has no branch between its steps, so the compiler overlaps their loads.
        if (needed_steps == kTileSteps) {
#pragma unroll
          for (int step = 0; step < kTileSteps; ++step) multiply_step(shared_address(stage), step);
        } else {
#pragma unroll 1
          for (int step = 0; step < needed_steps; ++step) multiply_step(shared_address(stage), step);
        }
      }
      freed = stage;
      stage = stage == ring + (kStages - 1) * kStageBytes ? ring : stage + kStageBytes;
    } while (++index * kTileSteps < steps);
  }
};
