// Every function of the header, on the device that the argument names. It prints nothing unless a check fails.

#include <dlfcn.h>
#include <gdfc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, gdfc_last_error()), exit(1)
#define OK(call) CHECK((call) == GDFC_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(gdfc_last_error(), words))
#define REFUSED(call, words) FAILS(call, GDFC_INVALID, words)

enum { WIDTH = 40, HEIGHT = 30, PITCH = 3 * WIDTH, BOXES = 10, THREADS = 8 };

static const char* device;
static GdfcModel* model;
static uint8_t rgb[HEIGHT * PITCH];
static const GdfcFrame frame = {WIDTH, HEIGHT, GDFC_RGB, .pixels = {rgb, sizeof rgb, PITCH}};
static const GdfcFrame grey = {WIDTH, HEIGHT, GDFC_GREY, .pixels = {rgb, sizeof rgb, PITCH}};
// What a detector finds in `frame` when it runs alone.
static GdfcBox expected[BOXES];

static GdfcThresholds keen(void) { return (GdfcThresholds){.confidence = 0, .iou = 1, .max_detections = BOXES}; }

static GdfcDetector* new_detector(size_t batch) {
  GdfcDetector* detector;
  OK(gdfc_detector_new(model, &(GdfcOptions){device, 32, 64, batch, 1}, &detector));
  const GdfcThresholds thresholds = keen();
  OK(gdfc_set_thresholds(detector, &thresholds));
  return detector;
}

static const GdfcResult* detect(GdfcDetector* detector, GdfcFrame one) {
  const GdfcResult* result;
  OK(gdfc_detect(detector, &one, 1, &result));
  return result;
}

static bool has(const GdfcResult* result, const GdfcBox boxes[BOXES]) {
  return result->count == BOXES && result->truncated && !memcmp(result->boxes, boxes, sizeof expected);
}

static void check_models(void) {
  GdfcModel* other = model;
  REFUSED(gdfc_model_shipped(NULL), "model is null");
  REFUSED(gdfc_model_load(NULL, &other), "path is null");
  CHECK(!other);
  REFUSED(gdfc_model_load("\xff", &other), "not UTF-8");
  FAILS(gdfc_model_load("absent", &other), GDFC_BAD_FILE, "absent");
  REFUSED(gdfc_model_from_bytes(NULL, 8, &other), "bytes is null");
  REFUSED(gdfc_model_from_bytes(rgb, 0, &other), "length of 0");
  FAILS(gdfc_model_from_bytes(rgb, sizeof rgb, &other), GDFC_BAD_WEIGHTS, "");

  OK(gdfc_model_load("model.safetensors", &other));
  const size_t classes = gdfc_model_class_count(other);
  CHECK(!strcmp(gdfc_model_class_name(other, classes - 1), gdfc_model_class_name(model, classes - 1)));
  CHECK(!gdfc_model_class_name(other, classes) && !gdfc_model_class_name(NULL, 0) && !gdfc_model_class_count(NULL));
  gdfc_model_free(other);
  gdfc_model_free(NULL);
}

static void check_options(void) {
  GdfcDetector* detector;
  REFUSED(gdfc_detector_new(NULL, NULL, &detector), "model is null");
  REFUSED(gdfc_detector_new(model, NULL, NULL), "detector is null");
  REFUSED(gdfc_detector_new(model, &(GdfcOptions){.device = "gpu"}, &detector), "unknown device");
  REFUSED(gdfc_detector_new(model, &(GdfcOptions){.image_height = 64}, &detector), "not 0");
  REFUSED(gdfc_detector_new(model, &(GdfcOptions){.batch = SIZE_MAX}, &detector), "a batch has");
  REFUSED(gdfc_detector_new(model, &(GdfcOptions){.threads = SIZE_MAX}, &detector), "thread count");
  FAILS(gdfc_detector_new(model, &(GdfcOptions){.device = "cuda:99"}, &detector), GDFC_NO_GPU, "");
  CHECK(!detector && !gdfc_detector_device(NULL) && !gdfc_detector_device_note(NULL));
  gdfc_detector_free(NULL);
}

static void check_refusals(GdfcDetector* detector) {
  const GdfcResult* result;
  size_t count;
  const GdfcThresholds thresholds = keen();
  REFUSED(gdfc_detect(NULL, &frame, 1, &result), "detector is null");
  REFUSED(gdfc_detect(detector, NULL, 1, &result), "frames is null");
  REFUSED(gdfc_detect(detector, &frame, 1, NULL), "results is null");
  REFUSED(gdfc_detect(detector, &frame, 0, &result), "length of 0");
  REFUSED(gdfc_detect(detector, &frame, SIZE_MAX, &result), "cannot have a length");
  REFUSED(gdfc_submit(NULL, &frame, 1), "detector is null");
  REFUSED(gdfc_submit_on(detector, NULL, 1, NULL), "frames is null");
  REFUSED(gdfc_wait(NULL, &result, &count), "detector is null");
  REFUSED(gdfc_wait(detector, NULL, &count), "results is null");
  REFUSED(gdfc_wait(detector, &result, NULL), "count is null");
  REFUSED(gdfc_set_thresholds(NULL, &thresholds), "detector is null");
  REFUSED(gdfc_set_thresholds(detector, NULL), "thresholds is null");
  REFUSED(gdfc_keep_class_scores(NULL, true), "detector is null");

  const GdfcPlane plane = frame.pixels;
  const struct {
    GdfcFrame frame;
    const char* words;
  } cases[] = {
      {{0, HEIGHT, GDFC_RGB, .pixels = plane}, "not 0 x 30"},
      {{WIDTH, 0, GDFC_RGB, .pixels = plane}, "not 40 x 0"},
      {{SIZE_MAX, SIZE_MAX, GDFC_RGB, .pixels = plane}, "1 to 65535"},
      {{WIDTH, HEIGHT, 0, .pixels = plane}, "format"},
      {{WIDTH, HEIGHT, GDFC_RGB, .pixels = {NULL, sizeof rgb, PITCH}}, "pixels is null"},
      {{WIDTH, HEIGHT, GDFC_RGB, .pixels = {rgb, 0, PITCH}}, "length of 0"},
      {{WIDTH, HEIGHT, GDFC_RGB, .pixels = {rgb, sizeof rgb - 1, PITCH}}, "needs 3600 bytes"},
      {{WIDTH, HEIGHT, GDFC_RGB, .pixels = {rgb, sizeof rgb, 0}}, "a pitch of 0"},
      {{WIDTH, HEIGHT, GDFC_RGB, .pixels = {rgb, sizeof rgb, PITCH - 1}}, "a pitch of 119"},
      {{WIDTH, HEIGHT, GDFC_RGB, .pixels = {rgb, sizeof rgb, -PITCH}}, "not 3600"},
      {{WIDTH, HEIGHT, GDFC_NV12, .pixels = plane}, "chroma is null"},
      {{WIDTH, HEIGHT, GDFC_RGB, true, .pixels = {NULL, sizeof rgb, PITCH}}, "null address"},
      {{WIDTH, HEIGHT, GDFC_RGB, true, .pixels = plane}, "cannot read a frame"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    REFUSED(gdfc_detect(detector, &cases[i].frame, 1, &result), cases[i].words);
    CHECK(!result);
  }
  CHECK(has(detect(detector, frame), expected));
}

static void check_formats(GdfcDetector* detector) {
  const struct {
    uint32_t format;
    size_t step, red;
  } cases[] = {{GDFC_BGR, 3, 2}, {GDFC_RGBA, 4, 0}, {GDFC_BGRA, 4, 2}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    uint8_t rows[HEIGHT][4 * WIDTH + 5] = {0};
    for (size_t byte = 0; byte < sizeof rgb; ++byte) {
      const size_t colour = cases[i].red ? 2 - byte % 3 : byte % 3;
      rows[byte / PITCH][byte % PITCH / 3 * cases[i].step + colour] = rgb[byte];
    }
    const GdfcFrame other = {WIDTH, HEIGHT, cases[i].format, .pixels = {rows, sizeof rows, sizeof *rows}};
    CHECK(has(detect(detector, other), expected));
  }

  // With U and V at 128, a Y of 235 is white and one of 16 is black.
  uint8_t stripes[HEIGHT * WIDTH], luma[HEIGHT * WIDTH], chroma[HEIGHT / 2 * WIDTH];
  for (size_t i = 0; i < sizeof luma; ++i) stripes[i] = i % 7 < 3 ? 255 : 0, luma[i] = stripes[i] ? 235 : 16;
  memset(chroma, 128, sizeof chroma);
  GdfcBox boxes[BOXES];
  const GdfcFrame plain = {WIDTH, HEIGHT, GDFC_GREY, .pixels = {stripes, sizeof stripes, WIDTH}};
  memcpy(boxes, detect(detector, plain)->boxes, sizeof boxes);
  const GdfcFrame nv12 = {WIDTH, HEIGHT, GDFC_NV12, false, {luma, sizeof luma, WIDTH}, {chroma, sizeof chroma, WIDTH}};
  CHECK(has(detect(detector, nv12), boxes));
}

static void check_thresholds_and_scores(GdfcDetector* detector) {
  const size_t classes = gdfc_model_class_count(model);
  CHECK(!detect(detector, frame)->class_scores);
  OK(gdfc_keep_class_scores(detector, true));
  const GdfcResult* result = detect(detector, frame);
  for (size_t i = 0; i < BOXES; ++i) {
    CHECK(result->class_scores[i * classes + expected[i].class_index] == expected[i].score);
  }

  float* confidences = calloc(classes, sizeof(float));
  confidences[expected[0].class_index] = 1;
  GdfcThresholds thresholds = keen();
  thresholds.class_confidences = confidences, thresholds.class_count = classes - 1;
  REFUSED(gdfc_set_thresholds(detector, &thresholds), "need as many thresholds");
  thresholds.class_count = classes, thresholds.iou = 2;
  REFUSED(gdfc_set_thresholds(detector, &thresholds), "IoU");
  CHECK(has(detect(detector, frame), expected));
  thresholds.iou = 1;
  OK(gdfc_set_thresholds(detector, &thresholds));
  free(confidences);
  result = detect(detector, frame);
  for (size_t i = 0; i < result->count; ++i) CHECK(result->boxes[i].class_index != expected[0].class_index);

  thresholds = gdfc_default_thresholds();
  CHECK(thresholds.confidence == 0.25f && thresholds.iou == 0.7f && thresholds.max_detections == 300);
}

static void check_batches(void) {
  GdfcDetector* detector = new_detector(2);
  const GdfcFrame frames[] = {grey, frame, frame};
  const GdfcResult* results;
  size_t count;
  GdfcBox boxes[BOXES];
  OK(gdfc_detect(detector, frames, 3, &results));
  memcpy(boxes, results[2].boxes, sizeof boxes);
  CHECK(!has(&results[0], boxes) && has(&results[1], boxes));

  REFUSED(gdfc_wait(detector, &results, &count), "no frames");
  REFUSED(gdfc_submit(detector, frames, 3), "1 to 2 frames");
  OK(gdfc_submit(detector, frames, 2));
  OK(gdfc_submit_on(detector, &frame, 1, NULL));
  REFUSED(gdfc_submit(detector, frames, 2), "in flight already");
  OK(gdfc_wait(detector, &results, &count));
  CHECK(count == 2 && !has(&results[0], boxes) && has(&results[1], boxes));
  OK(gdfc_submit(detector, frames, 2));
  OK(gdfc_wait(detector, &results, &count));
  CHECK(count == 1 && has(results, boxes));
  gdfc_detector_free(detector);
}

static void check_device_frame(GdfcDetector* detector) {
  void *driver = dlopen("libcuda.so", RTLD_NOW), *context, *memory;
  int (*retain)(void**, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*bind)(void*) = dlsym(driver, "cuCtxSetCurrent");
  int (*allocate)(void**, size_t) = dlsym(driver, "cuMemAlloc_v2");
  int (*upload)(void*, const void*, size_t) = dlsym(driver, "cuMemcpyHtoD_v2");
  CHECK(!retain(&context, 0) && !bind(context) && !allocate(&memory, sizeof rgb) && !upload(memory, rgb, sizeof rgb));
  const GdfcPlane plane = {memory, sizeof rgb, PITCH};
  CHECK(has(detect(detector, (GdfcFrame){WIDTH, HEIGHT, GDFC_RGB, true, .pixels = plane}), expected));
}

static void* detect_on_own_thread(void* unused) {
  CHECK(!*gdfc_last_error());
  GdfcDetector* detector = new_detector(1);
  CHECK(has(detect(detector, frame), expected));
  gdfc_detector_free(detector);
  return unused;
}

static void check_threads(void) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; ++i) CHECK(!pthread_create(&threads[i], NULL, detect_on_own_thread, NULL));
  for (int i = 0; i < THREADS; ++i) CHECK(!pthread_join(threads[i], NULL));
}

int main(int argc, char** argv) {
  CHECK(argc == 3 && !strcmp(gdfc_version(), argv[2]));
  device = argv[1];
  for (size_t i = 0; i < sizeof rgb; ++i) rgb[i] = i * i / 97;
  OK(gdfc_model_shipped(&model));
  GdfcDetector* detector = new_detector(1);
  CHECK(!strcmp(gdfc_detector_device(detector), device));
  const GdfcResult* alone = detect(detector, frame);
  CHECK(alone->count == BOXES && alone->seconds > 0);
  memcpy(expected, alone->boxes, sizeof expected);

  check_models();
  check_options();
  check_refusals(detector);
  check_formats(detector);
  check_batches();
  check_threads();
  if (strcmp(device, "cpu")) check_device_frame(detector);
  check_thresholds_and_scores(detector);

  gdfc_model_free(model);
  detect(detector, frame);
  gdfc_detector_free(detector);
}
