// gdfc finds plant diseases in frames, on an NVIDIA GPU or the CPU.
//
// Any number of threads may share a model. A detector serves one thread at a time, so make one for each.
// A pointer that is not null must be valid for its type, and text must be UTF-8 that ends in a zero.
// Nothing here prints, aborts on bad input or changes the calling thread's CUDA context.
//
// Generated from c/src by cbindgen. To renew it: GDFC_WRITE_HEADER=1 cargo test -p gdfc-c

#ifndef GDFC_H
#define GDFC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The values of GdfcFrame's `format`, which is never guessed. Alpha is ignored.
#define GDFC_RGB 1

#define GDFC_BGR 2

#define GDFC_RGBA 3

#define GDFC_BGRA 4

#define GDFC_GREY 5

// BT.601 in limited range, converted to the byte as OpenCV does.
#define GDFC_NV12 6

// After anything but GDFC_OK, gdfc_last_error says what went wrong.
typedef enum GdfcStatus {
  GDFC_OK = 0,
  // An argument is null, malformed or past a limit, or a call came out of turn.
  GDFC_INVALID = 1,
  // A file cannot be read, or holds no model.
  GDFC_BAD_FILE = 2,
  // The bytes are no model's weights.
  GDFC_BAD_WEIGHTS = 3,
  // The device cannot run one of the model's layers.
  GDFC_UNSUPPORTED = 4,
  // There is no driver, an old one, no such card, or no kernels for it.
  GDFC_NO_GPU = 5,
  // The driver refused a call.
  GDFC_CUDA_FAILED = 6,
  // The network overflowed or gave NaN.
  GDFC_NOT_FINITE = 7,
  // A bug in gdfc. Free the detector that was in use.
  GDFC_BUG = 8,
} GdfcStatus;

// A model made ready for one device, input size and batch size.
typedef struct GdfcDetector GdfcDetector;

// Weights and class names. It never changes.
typedef struct GdfcModel GdfcModel;

// A field that is zero takes its default.
typedef struct GdfcOptions {
  // "auto", the default, takes the first usable GPU or else the CPU. "cpu", "cuda" and "cuda:N" never fall back.
  const char *device;
  // The network's input, in multiples of 32. The default for both is the model's own.
  size_t image_height;
  size_t image_width;
  // How many frames run at once. The default is 1.
  size_t batch;
  // For the CPU path. The default is one a core.
  size_t threads;
} GdfcOptions;

// Which boxes to keep. Start from gdfc_default_thresholds.
typedef struct GdfcThresholds {
  // An anchor counts, as its best class, when that score exceeds this.
  float confidence;
  // A box goes when its IoU with a better kept box of its class exceeds this.
  float iou;
  size_t max_detections;
  // Null, or one for each class in the place of `confidence`. They are copied.
  const float *class_confidences;
  // How many `class_confidences` there are.
  size_t class_count;
} GdfcThresholds;

// Rows of bytes, top row first.
typedef struct GdfcPlane {
  const void *data;
  // How many bytes there are at `data`.
  size_t size;
  // Bytes from the start of one row to that of the next.
  size_t pitch;
} GdfcPlane;

// An image of 1 to 65,535 pixels a side, 8 bits a channel.
typedef struct GdfcFrame {
  size_t width;
  size_t height;
  uint32_t format;
  // Whether the planes are CUDA device memory, in the primary context of the detector's card. They must then stay
  // allocated and unchanged until the frame's results have been returned. What writes them must have finished, or be
  // queued on the stream that is given to gdfc_submit_on.
  bool on_device;
  // For NV12, Y.
  struct GdfcPlane pixels;
  // NV12's U and V. Other formats have none.
  struct GdfcPlane chroma;
} GdfcFrame;

// The edges are in the frame's pixels.
typedef struct GdfcBox {
  float left;
  float top;
  float right;
  float bottom;
  float score;
  uint32_t class_index;
} GdfcBox;

// What was found in one frame. The detector owns it, until its next gdfc_detect or gdfc_wait.
typedef struct GdfcResult {
  // Best score first.
  const struct GdfcBox *boxes;
  size_t count;
  // `[box][class]` after gdfc_keep_class_scores. Null otherwise, and if there are no boxes.
  const float *class_scores;
  // How long the engine took in the call that returned this, for all of its frames.
  double seconds;
  // More boxes survived than `max_detections`, and the weakest were left out.
  bool truncated;
} GdfcResult;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *gdfc_version(void);

// `options` may be null.
enum GdfcStatus gdfc_detector_new(const struct GdfcModel *model,
                                  const struct GdfcOptions *options,
                                  struct GdfcDetector **detector);

// Null is allowed. It waits for batches in flight.
void gdfc_detector_free(struct GdfcDetector *detector);

// "cpu" or "cuda:N", for as long as the detector lasts. Null for null.
const char *gdfc_detector_device(const struct GdfcDetector *detector);

// Likewise the card's name, or why the CPU was taken.
const char *gdfc_detector_device_note(const struct GdfcDetector *detector);

// Those of a new detector: 0.25, 0.7 and 300.
struct GdfcThresholds gdfc_default_thresholds(void);

// Takes effect with the next frame, with no rebuild. On failure the old ones stay.
enum GdfcStatus gdfc_set_thresholds(struct GdfcDetector *detector, const struct GdfcThresholds *thresholds);

// Whether frames from now on give every class's score for each box.
enum GdfcStatus gdfc_keep_class_scores(struct GdfcDetector *detector, bool keep);

// Detects in any number of frames, a batch at a time, and points `results` to one for each.
enum GdfcStatus gdfc_detect(struct GdfcDetector *detector,
                            const struct GdfcFrame *frames,
                            size_t count,
                            const struct GdfcResult **results);

// Starts on at most a batch of frames, and returns without waiting for a GPU. Two batches can be in flight, and one's
// upload overlaps the other's work. Frames in host memory may be reused at once. On the CPU the work is done here.
enum GdfcStatus gdfc_submit(struct GdfcDetector *detector, const struct GdfcFrame *frames, size_t count);

// gdfc_submit on a CUstream or cudaStream_t, after all that is queued there already. It must belong to the primary
// context of the detector's card, and not be capturing. Null is CUDA's default stream. On the CPU it plays no part.
enum GdfcStatus gdfc_submit_on(struct GdfcDetector *detector,
                               const struct GdfcFrame *frames,
                               size_t count,
                               void *stream);

// Waits for the oldest submitted batch, and points `results` to one for each of its `count` frames.
enum GdfcStatus gdfc_wait(struct GdfcDetector *detector, const struct GdfcResult **results, size_t *count);

// Loads the model that is built into the library. Like the other functions that make a handle, it sets that to null
// on failure.
enum GdfcStatus gdfc_model_shipped(struct GdfcModel **model);

// Loads a safetensors file. `gdfc convert` makes one of an Ultralytics checkpoint.
enum GdfcStatus gdfc_model_load(const char *path, struct GdfcModel **model);

// Loads the contents of such a file, which are not needed afterwards.
enum GdfcStatus gdfc_model_from_bytes(const void *bytes, size_t size, struct GdfcModel **model);

// Null is allowed. The model's detectors go on working.
void gdfc_model_free(struct GdfcModel *model);

// Zero for null.
size_t gdfc_model_class_count(const struct GdfcModel *model);

// The name lasts as long as the model. Null if there is no such class.
const char *gdfc_model_class_name(const struct GdfcModel *model, size_t class_index);

// Why this thread's last failed call failed, or "" if none has. The text lasts until the next one does.
const char *gdfc_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GDFC_H */
