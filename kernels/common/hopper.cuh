// The PTX instructions that only sm_90a has, each wrapped once: mbarriers, the copy engine and wgmma.
#pragma once

#include "common/fragments.cuh"

// A barrier in shared memory. Its phase completes once it has had all its arrivals, and all the bytes that they expect.
struct Mbarrier {
  u64 state;

  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Waits for the phase of this parity. A new barrier counts as having completed an odd one.
  DEVICE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// Shows this thread's writes to shared memory to the copy engine and the tensor cores.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void copy_bulk(u32 target, const void* source, int bytes, Mbarrier& landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
               "l"(__cvta_generic_to_global(source)), "r"(bytes), "r"(shared_address(&landed))
               : "memory");
}

// Copies the box whose first element is at these coordinates. What lies outside the tensor is zero.
DEVICE void copy_box(u32 target, const TensorMap& map, int channel, int x, int y, int image, Mbarrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
      "[%6];" ::"r"(target),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(shared_address(&landed))
      : "memory");
}

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Eight swizzled rows of 128 bytes. A matrix for wgmma starts at a multiple of this.
constexpr int kSwizzleBytes = 1024;

// Tells wgmma of a matrix in 128-byte rows. If they run along the depth, adding 2 moves it on by one step of 16. If it
// is turned, the depth runs down the rows, and each 64 of its other side lie `slab_bytes` after the last.
DEVICE u64 describe_matrix(u32 start, u32 slab_bytes = 0) {
  constexpr u64 kWidestSwizzle = 1;
  return kWidestSwizzle << 62 | u64(kSwizzleBytes / 16) << 32 | slab_bytes / 16 << 16 | start / 16;
}

// Keeps the compiler from moving other uses of the sums past this point, and so among the products.
template <int kRows, int kGroups>
DEVICE void pin_sums(WarpTile<kRows, 4> (&tiles)[kGroups]) {
#pragma unroll
  for (int i = 0; i < kGroups * kRows * 16; ++i) {
    asm volatile("" : "+f"(tiles[i / (kRows * 16)].sums[i / 16 % kRows][i / 4 % 4][i % 4])::"memory");
  }
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most kPending of this warp's committed groups are still running.
template <int kPending>
DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#define COLUMN_SUMS(sums) "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#define GROUP_SUMS(group)                                                         \
  COLUMN_SUMS(tiles[group].sums[row][0]), COLUMN_SUMS(tiles[group].sums[row][1]), \
      COLUMN_SUMS(tiles[group].sums[row][2]), COLUMN_SUMS(tiles[group].sums[row][3])

// Starts adding A (64 x 16) times B (16 x 32 kGroups) to one row of the tiles. Each warp of the warpgroup gets 16 of
// A's rows, laid out among its lanes as by mma. Both matrices are turned, or neither.
template <bool kTurned = false, int kRows, int kGroups>
DEVICE void start_product(WarpTile<kRows, 4> (&tiles)[kGroups], int row, u64 a, u64 b) {
  if constexpr (kGroups == 2) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
        "}, %32, %33, 1, 1, 1, %34, %34;"
        : GROUP_SUMS(0), GROUP_SUMS(1)
        : "l"(a), "l"(b), "n"(int(kTurned)));
  } else {
    static_assert(kGroups == 4);
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, %64, %65, 1, 1, 1, %66, %66;"
        : GROUP_SUMS(0), GROUP_SUMS(1), GROUP_SUMS(2), GROUP_SUMS(3)
        : "l"(a), "l"(b), "n"(int(kTurned)));
  }
}
