// Exact greedy non-maximum suppression within each class, for any number of candidates.
//
// Data     f32 boxes and each anchor's best class, or for `nms_every_class` all its scores. Writes the kept boxes, best
//          first and ties in the candidates' order, straight to host memory, so nothing else is downloaded. On
//          request each box's scores for all classes follow.
// Work     One block an image. It gathers the candidates above the threshold, sorts them, and takes them 32 at a time:
//          each warp tests one against the boxes kept so far and the rest of the 32, and one warp settles the order.
// Bound by latency. A photo has tens of candidates; thousands spill from shared to global memory and stay exact.

#include "common/vector.cuh"

constexpr int kSharedKeys = 2048;
static_assert(NMS_THREADS == kWarpSize * kWarpSize, "a warp for each candidate of a round");

// Larger for a better score, then for an earlier candidate. Zero is below every real key.
DEVICE u64 key_of(float score, u32 index) { return u64(__float_as_uint(score)) << 32 | ~index; }

// A bitonic network, largest first, over a power of two.
DEVICE void sort(u64* keys, int count) {
  for (int run = 2; run <= count; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x; pair < count / 2; pair += NMS_THREADS) {
        const int low = 2 * pair - (pair & (distance - 1));
        const u64 a = keys[low], b = keys[low + distance];
        if ((a < b) == ((low & run) == 0)) keys[low] = b, keys[low + distance] = a;
      }
      __syncthreads();
    }
  }
}

// A candidate is an anchor, or with kEveryClass one class of an anchor.
template <bool kEveryClass>
DEVICE int64_t anchor_of(const NmsParams& p, u64 key) {
  return int64_t(blockIdx.x) * p.anchors + (kEveryClass ? ~u32(key) / p.classes : ~u32(key));
}

template <bool kEveryClass>
DEVICE KeptBox box_of(const NmsParams& p, u64 key) {
  const int64_t anchor = anchor_of<kEveryClass>(p, key);
  const auto bounds = load<float4>(p.boxes + 4 * anchor);
  const auto own = kEveryClass ? Candidate{__uint_as_float(key >> 32), int(~u32(key) % p.classes)}
                               : load<Candidate>(p.candidates + anchor);
  return {{bounds.x, bounds.y, bounds.z, bounds.w}, own.score, own.class_index};
}

// Rounds as the CPU path does, with no fused multiply-add.
DEVICE bool suppresses(const KeptBox& a, const KeptBox& b, float threshold) {
  const auto area = [](const float (&box)[4]) { return __fmul_rn(box[2] - box[0], box[3] - box[1]); };
  const float width = fminf(a.bounds[2], b.bounds[2]) - fmaxf(a.bounds[0], b.bounds[0]);
  const float height = fminf(a.bounds[3], b.bounds[3]) - fmaxf(a.bounds[1], b.bounds[1]);
  const float shared = __fmul_rn(fmaxf(width, 0.0f), fmaxf(height, 0.0f));
  return a.class_index == b.class_index && shared / (area(a.bounds) + area(b.bounds) - shared) > threshold;
}

// Leaves the candidates' keys sorted, and returns where they are.
template <bool kEveryClass>
DEVICE u64* gather_and_sort(const NmsParams& p, const UploadHeader& header, int& count) {
  __shared__ u64 shared_keys[kSharedKeys];
  __shared__ int gathered;
  u64* global_keys = p.keys + int64_t(blockIdx.x) * p.key_capacity;
  if (threadIdx.x == 0) gathered = 0;
  __syncthreads();
  const int candidates = kEveryClass ? p.anchors * p.classes : p.anchors;
#pragma unroll 4
  for (int index = threadIdx.x; index < candidates; index += NMS_THREADS) {
    const int64_t in_batch = int64_t(blockIdx.x) * candidates + index;
    const Candidate own = kEveryClass ? Candidate{p.scores[in_batch], 0} : load<Candidate>(p.candidates + in_batch);
    const auto own_confidence = [&] {
      return as_global(header.class_confidences)[kEveryClass ? index % p.classes : own.class_index];
    };
    if (own.score > header.confidence && (!header.class_confidences || own.score > own_confidence())) {
      const int place = atomicAdd(&gathered, 1);
      (place < kSharedKeys ? shared_keys : global_keys)[place] = key_of(own.score, index);
    }
  }
  __syncthreads();

  count = gathered;
  const int padded = count <= 1 ? count : 1 << (32 - __clz(count - 1));
  u64* keys = count <= kSharedKeys ? shared_keys : global_keys;
  for (int place = threadIdx.x; place < padded; place += NMS_THREADS) {
    if (place >= count) {
      keys[place] = 0;
    } else if (count > kSharedKeys && place < kSharedKeys) {
      keys[place] = shared_keys[place];
    }
  }
  __syncthreads();
  sort(keys, padded);
  return keys;
}

// A warp a box.
template <bool kEveryClass>
DEVICE void copy_scores(const NmsParams& p, const UploadHeader& header, const u64* keys, int kept) {
  for (int place = warp_index(); place < kept; place += NMS_THREADS / kWarpSize) {
    const float* from = as_global(header.scores) + anchor_of<kEveryClass>(p, keys[place]) * p.classes;
    float* to = as_global(header.kept_scores) + (blockIdx.x * header.max_detections + place) * p.classes;
    for (int index = lane_index(); index < p.classes; index += kWarpSize) to[index] = from[index];
  }
}

template <bool kEveryClass>
DEVICE void suppress(const NmsParams& p) {
  // For each candidate of a round, the earlier ones that would suppress it. Its own bit says that a kept box does.
  __shared__ u32 threats[kWarpSize];
  __shared__ int kept_so_far;
  wait_for_inputs();
  const auto header = load<UploadHeader>(p.header);
  const int lane = lane_index(), warp = warp_index();
  int count, kept = 0;
  // The kept boxes' keys overwrite the front of this list.
  u64* keys = gather_and_sort<kEveryClass>(p, header, count);

  for (int first = 0; first < count && kept <= header.max_detections; first += kWarpSize) {
    const u64 lane_key = keys[min(first + lane, count - 1)];
    const KeptBox lane_box = box_of<kEveryClass>(p, lane_key);
    bool beaten = first + warp >= count;
    u32 rivals = 0;
    if (!beaten) {
      const KeptBox own = box_of<kEveryClass>(p, keys[first + warp]);
      for (int i = lane; i < kept && !beaten; i += kWarpSize) {
        beaten = suppresses(box_of<kEveryClass>(p, keys[i]), own, header.iou);
      }
      beaten = __any_sync(kAllLanes, beaten);
      rivals = __ballot_sync(kAllLanes, lane < warp && suppresses(lane_box, own, header.iou));
    }
    if (lane == 0) threats[warp] = rivals | u32(beaten) << warp;
    __syncthreads();

    if (warp == 0) {
      u32 survivors = 0;
#pragma unroll
      for (int i = 0; i < kWarpSize; ++i) survivors |= (threats[i] & (survivors | 1u << i)) == 0 ? 1u << i : 0;
      const int place = kept + __popc(survivors & ((1u << lane) - 1));
      if (survivors >> lane & 1) {
        keys[place] = lane_key;
        // The last round may pass the cap.
        if (place < header.max_detections)
          as_global(header.kept)[blockIdx.x * header.max_detections + place] = lane_box;
      }
      if (lane == 0) kept_so_far = kept + __popc(survivors);
    }
    __syncthreads();
    kept = kept_so_far;
  }
  if (threadIdx.x == 0) p.counts[blockIdx.x] = kept;
  if (header.kept_scores) copy_scores<kEveryClass>(p, header, keys, min(kept, int(header.max_detections)));
}

extern "C" __global__ __launch_bounds__(NMS_THREADS, 1) void nms(const __grid_constant__ NmsParams p) {
  suppress<false>(p);
}

extern "C" __global__ __launch_bounds__(NMS_THREADS, 1) void nms_every_class(const __grid_constant__ NmsParams p) {
  suppress<true>(p);
}
